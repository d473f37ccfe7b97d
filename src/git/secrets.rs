//! The names that files of secrets have. Unless such a file is committed, it is never quoted.

use std::{path::PathBuf, sync::LazyLock};

use super::ignore_file::IgnoreFile;
use crate::roots::path::split;

const NAMES: &str = ".env\n.env.*\n*.env\n.envrc\n*.pem\n*.key\n*.p12\n*.pfx\n*.jks\n*.keystore\n\
    id_rsa*\nid_dsa*\nid_ecdsa*\nid_ed25519*\n.npmrc\n.netrc\n.pypirc\n.pgpass\n.htpasswd\n.git-credentials\ncredentials*\n\
    secrets.yaml\nsecrets.yml\nsecrets.json\nsecrets.toml\n*.tfvars\n*.tfvars.json\n*.tfstate\n";

static PATTERNS: LazyLock<IgnoreFile> = LazyLock::new(|| IgnoreFile::parse(PathBuf::new(), NAMES.as_bytes()));

pub fn is_named_as_secret(path: &[u8]) -> bool {
    split(path).is_some_and(|(_, name)| PATTERNS.last_match(name, false, true).is_some())
}
