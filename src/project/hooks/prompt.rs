//! The start of a prompt, as the history keeps it. It does no I/O.

use super::event::PROMPT_CHARS;

const MASK: &str = "***";
/// How the keys of well-known services begin.
const KEY_PREFIXES: [&str; 16] = [
    "sk-",
    "sk_",
    "rk_",
    "pk_",
    "ghp_",
    "gho_",
    "ghs_",
    "ghu_",
    "github_pat_",
    "glpat-",
    "xox",
    "hf_",
    "npm_",
    "AKIA",
    "AIza",
    "eyJ",
];
/// How the names end that are followed by a secret.
const LABELS: [&str; 9] =
    ["password", "passwd", "passphrase", "pwd", "secret", "token", "key", "bearer", "credential"];
/// A shorter word with a key's prefix is an ordinary one, such as `sk-learn`.
const PREFIXED_KEY_CHARS: usize = 12;
/// So many letters and digits in a row look like a key if they are mixed, and twice as many always do.
const MIXED_KEY_CHARS: usize = 12;

/// Up to 60 characters on one line, with each word that looks like a key masked. `None` if it has no text.
pub fn summarize_prompt(prompt: &str) -> Option<String> {
    let mut words = Vec::new();
    let mut chars = 0;
    let mut label = Label::None;
    // Whole words are masked before the text is cut, so that no key's start is kept.
    for word in prompt.split_whitespace() {
        if chars > PROMPT_CHARS + 1 {
            break;
        }
        let shown = mask(word, label);
        label = label.after(word);
        chars += shown.chars().count() + 1;
        words.push(shown);
    }
    let text = words.join(" ");
    if text.chars().count() > PROMPT_CHARS {
        return Some(text.chars().take(PROMPT_CHARS - 1).chain(['…']).collect());
    }
    (!text.is_empty()).then_some(text)
}

/// What the words so far say of the next one.
#[derive(Clone, Copy, PartialEq)]
enum Label {
    None,
    /// As after `token` or `password is`, which ordinary words follow too.
    Loose,
    /// As after `token:`.
    Assigned,
}

impl Label {
    fn after(self, word: &str) -> Self {
        match word {
            "is" | "to" if self != Self::None => Self::Loose,
            "=" | ":" if self != Self::None => Self::Assigned,
            _ if word.strip_suffix([':', '=']).is_some_and(is_label) => Self::Assigned,
            _ if is_label(word) => Self::Loose,
            _ => Self::None,
        }
    }
}

fn is_label(name: &str) -> bool {
    let name = name.trim_end_matches(['"', '\'', '`']).to_ascii_lowercase();
    LABELS.iter().any(|label| name.ends_with(label))
}

fn mask(word: &str, label: Label) -> String {
    for (position, _) in word.match_indices([':', '=']) {
        let (name, value) = word.split_at(position + 1);
        if !value.is_empty() && is_label(&word[..position]) && !looks_like_key(name) {
            return format!("{name}{MASK}");
        }
    }
    let is_value = match label {
        Label::Assigned => true,
        Label::Loose => word.contains(|character: char| character.is_ascii_digit()),
        Label::None => false,
    };
    let has_login = word.split_once("://").is_some_and(|(_, rest)| rest.contains('@'));
    if is_value || has_login || looks_like_key(word) { MASK.into() } else { word.into() }
}

fn looks_like_key(word: &str) -> bool {
    let mut names =
        word.split(|character: char| !character.is_ascii_alphanumeric() && !"_-".contains(character));
    let has_prefix = |name: &str| KEY_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
    if names.any(|name| name.len() >= PREFIXED_KEY_CHARS && has_prefix(name)) || looks_like_base64(word) {
        return true;
    }
    word.split(|character: char| !character.is_ascii_alphanumeric()).any(|run| {
        let is_mixed = run.bytes().any(|byte| byte.is_ascii_digit());
        run.len() >= if is_mixed { MIXED_KEY_CHARS } else { 2 * MIXED_KEY_CHARS }
    })
}

/// Such a key may be cut into short runs by `/` or `-`. Unlike a path, it has many letters of both cases.
fn looks_like_base64(word: &str) -> bool {
    let is_common = |is_of_case: fn(&u8) -> bool| 5 * word.bytes().filter(is_of_case).count() >= word.len();
    word.len() >= 2 * MIXED_KEY_CHARS
        && is_common(u8::is_ascii_uppercase)
        && is_common(u8::is_ascii_lowercase)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_masked_and_ordinary_words_are_not() {
        for (prompt, kept) in [
            ("see src/components/UserCard/Avatar.tsx", "see src/components/UserCard/Avatar.tsx"),
            ("fix\n  the cart", "fix the cart"),
            ("use sk-ant-api03-abcdefghij for it", "use *** for it"),
            ("try (ghp_abcdefghijklmnop)", "try ***"),
            ("AKIAIOSFODNN7EXAMPLE wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY", "*** ***"),
            ("set DB_PASSWORD=hunter and go", "set DB_PASSWORD=*** and go"),
            (r#"{"apiKey": "short"}"#, r#"{"apiKey": ***"#),
            ("the password is hunter2, use it", "the password is *** use it"),
            ("connect to postgres://me:pw@db/shop", "connect to ***"),
            ("id 123e4567-e89b-12d3-a456-426614174000", "id ***"),
            (
                "the token is expired in src/api/v2/auth_token.py",
                "the token is expired in src/api/v2/auth_token.py",
            ),
            (
                "port it to sk-learn and rename UserAccountManager",
                "port it to sk-learn and rename UserAccountManager",
            ),
        ] {
            assert_eq!(summarize_prompt(prompt).as_deref(), Some(kept));
        }
        assert_eq!(summarize_prompt(" \n"), None);
    }

    #[test]
    fn a_long_prompt_is_cut_after_masking() {
        let start = "word ".repeat(10);
        assert_eq!(summarize_prompt(&format!("{start}a1b2c3d4e5f6a7b8c9")), Some(format!("{start}***")));
        assert_eq!(summarize_prompt(&"é".repeat(100)), Some("é".repeat(59) + "…"));
        for length in 55..65 {
            let cut = summarize_prompt(&format!("{} more words", "é".repeat(length))).unwrap();
            assert!(cut.ends_with('…') && cut.chars().count() == PROMPT_CHARS, "{cut}");
        }
    }
}
