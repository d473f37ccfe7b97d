//! The manifest by which a Tesseron gateway on this machine finds a host.

use std::{
    fs::{self, DirBuilder, Permissions},
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::PathBuf,
    time::SystemTime,
};

use percent_encoding::utf8_percent_encode;
use serde::Serialize;

use crate::roots::{Roots, uri::ESCAPED};

/// Removes the manifest when dropped.
pub struct Announcement(PathBuf);

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Manifest<'a> {
    version: u8,
    instance_id: &'a str,
    app_name: &'a str,
    added_at: u128,
    pid: u32,
    transport: Transport,
}

#[derive(Serialize)]
#[serde(tag = "kind", rename = "ws")]
struct Transport {
    url: String,
}

impl Announcement {
    pub fn write(
        app_name: &str,
        address: SocketAddr,
        token: Option<&str>,
        roots: &Roots,
    ) -> io::Result<Self> {
        let address = reachable(address);
        if !address.ip().is_loopback() {
            return Err(io::Error::other("a gateway dials only loopback; listen there, or on 0.0.0.0"));
        }
        let folder =
            std::env::home_dir().ok_or_else(|| io::Error::other("there is no home folder; set HOME"))?;
        let folder = folder.join(".tesseron/instances");
        if let Err(root) = roots.keep_out(&folder) {
            return Err(io::Error::other(format!(
                "{folder:?} is inside the root {root:?}; serve a folder that does not hold it"
            )));
        }
        DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        fs::set_permissions(&folder, Permissions::from_mode(0o700))?;
        let instance_id = format!("inst-{}", uuid::Uuid::new_v4().simple());
        let token =
            token.map(|token| format!("&tkn={}", utf8_percent_encode(token, ESCAPED))).unwrap_or_default();
        let manifest = Manifest {
            version: 2,
            instance_id: &instance_id,
            app_name,
            added_at: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis(),
            pid: std::process::id(),
            transport: Transport { url: format!("ws://{address}/?agent={instance_id}{token}") },
        };
        // A temporary file is made with mode 0600.
        let draft = tempfile::NamedTempFile::new_in(&folder)?;
        let file = folder.join(format!("{instance_id}.json"));
        serde_json::to_writer(&draft, &manifest)?;
        draft.persist(&file)?;
        Ok(Self(file))
    }
}

impl Drop for Announcement {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

/// Where a client on this machine finds a server that listens on `address`.
pub fn reachable(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            Ipv6Addr::LOCALHOST.into()
        });
    }
    address
}
