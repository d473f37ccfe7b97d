//! A hook's input.

use std::io;

/// JavaScript writes half of a surrogate pair as an escape that no Rust string can hold. It becomes U+FFFD.
pub fn read() -> io::Result<String> {
    Ok(without_lone_surrogates(&io::read_to_string(io::stdin())?))
}

fn without_lone_surrogates(mut json: &str) -> String {
    let code_at = |text: &str| u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok();
    let mut mended = String::with_capacity(json.len());
    while let Some(start) = json.find('\\') {
        let (before, rest) = json.split_at(start);
        mended += before;
        let (length, is_lone) = match code_at(rest) {
            Some(0xd800..0xdc00) if matches!(code_at(&rest[6..]), Some(0xdc00..0xe000)) => (12, false),
            Some(0xd800..0xe000) => (6, true),
            _ => (rest.ceil_char_boundary(2), false),
        };
        mended += if is_lone { "\\ufffd" } else { &rest[..length] };
        json = &rest[length..];
    }
    mended + json
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_half_a_pair_is_replaced() {
        let mended = without_lone_surrogates(r#""\ud83d\ude00 \ud83d \\ud83d \ude00\n\u00e9""#);
        assert_eq!(serde_json::from_str::<String>(&mended).unwrap(), "😀 \u{fffd} \\ud83d \u{fffd}\né");
    }
}
