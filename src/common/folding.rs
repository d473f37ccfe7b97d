//! Which names a disk may take for the same, because it ignores case or Unicode normalisation.

use std::borrow::Cow;

use icu_normalizer::{ComposingNormalizerBorrowed, DecomposingNormalizerBorrowed};
use icu_properties::{CodePointSetData, props::DefaultIgnorableCodePoint};

pub fn composed(name: &str) -> Cow<'_, str> {
    ComposingNormalizerBorrowed::new_nfc().normalize(name)
}

pub fn decomposed(name: &str) -> Cow<'_, str> {
    DecomposingNormalizerBorrowed::new_nfd().normalize(name)
}

/// Two names that any disk takes for the same have the same folded form. Some disks tell more names apart.
pub fn folded(name: &[u8]) -> Vec<u8> {
    let Some(text) = str::from_utf8(name).ok().filter(|text| !text.is_ascii()) else {
        return name.to_ascii_lowercase();
    };
    // HFS+ and ext4 pass over invisible characters.
    let invisible = CodePointSetData::new::<DefaultIgnorableCodePoint>();
    let visible = String::from_iter(decomposed(text).chars().filter(|letter| !invisible.contains(*letter)));
    // The way through the capitals makes `s` of `ſ`, and `ss` of `ß`.
    decomposed(&visible.to_lowercase().to_uppercase().to_lowercase()).into_owned().into_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_fold_alike_if_some_disk_takes_them_for_the_same() {
        for (one, other, is_same) in [
            ("README.md", "readme.MD", true),
            (".mcp.j\u{17f}on", ".mcp.json", true),
            ("hoo\u{212a}s", "hooks", true),
            (".g\u{200c}it", ".git", true),
            (".g\u{131}t", ".git", true),
            ("CAF\u{c9}", "cafe\u{301}", true),
            ("STRA\u{1e9e}E", "strasse", true),
            ("caf\u{e9}", "cafe", false),
            ("a1", "a2", false),
        ] {
            assert_eq!(folded(one.as_bytes()) == folded(other.as_bytes()), is_same, "{one}");
        }
        assert_eq!(folded(b"A\xff"), b"a\xff");
    }
}
