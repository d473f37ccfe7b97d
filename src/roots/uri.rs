//! `file:` URIs, to and from a path's bytes.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};

pub const ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~').remove(b'/');

/// The absolute path that a URI names, if it is a `file:` URI on this machine.
pub fn to_path(uri: &str) -> Option<Vec<u8>> {
    let (scheme, rest) = uri.split_once(':')?;
    let (host, path) = match rest.strip_prefix("//") {
        Some(rest) => rest.split_at(rest.find('/')?),
        None => ("", rest),
    };
    let path: Vec<u8> = percent_decode_str(path).collect();
    let is_local = host.is_empty() || host.eq_ignore_ascii_case("localhost");
    let is_path = path.starts_with(b"/") && !path.contains(&0);
    (scheme.eq_ignore_ascii_case("file") && is_local && is_path).then_some(path)
}

pub fn from_path(absolute: &[u8]) -> String {
    format!("file://{}", percent_encode(absolute, ESCAPED))
}

/// The URI of `path` below `base`, with `base` spelled as it was given, less a trailing slash.
pub fn join(base: &str, path: &[u8]) -> String {
    let mut uri = String::with_capacity(base.len() + 1 + path.len());
    uri.push_str(base.trim_end_matches('/'));
    if !path.is_empty() {
        uri.push('/');
        uri.extend(percent_encode(path, ESCAPED));
    }
    uri
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_name_survives_the_round_trip() {
        let name: Vec<u8> = (1..=255).filter(|&byte| byte != b'/').collect();
        assert_eq!(to_path(&join("file:///w/", &name)).unwrap(), [b"/w/", &name[..]].concat());
    }

    #[test]
    fn escapes_are_upper_case() {
        assert_eq!(join("file:///w", "a b/é~".as_bytes()), "file:///w/a%20b/%C3%A9~");
    }

    #[test]
    fn only_local_file_uris_name_a_path() {
        for uri in ["file:///w", "file:/w", "FILE://localhost/w"] {
            assert_eq!(to_path(uri).unwrap(), b"/w");
        }
        for uri in ["/w", "http://x/w", "file://host/w", "file:w", "file:///w%00", "file://"] {
            assert_eq!(to_path(uri), None, "{uri}");
        }
    }
}
