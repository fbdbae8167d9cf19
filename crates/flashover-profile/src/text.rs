//! Users' text on a terminal.

/// `text` on one line, with nothing that could steer a terminal.
pub fn printable(text: &str) -> String {
    escape(text, &[])
}

/// Like [`printable`], for text that has lines and tabs of its own. JSON stays valid.
pub fn printable_lines(text: &str) -> String {
    escape(text, &['\n', '\t'])
}

fn escape(text: &str, kept: &[char]) -> String {
    let mut escaped = String::with_capacity(text.len());
    for letter in text.chars() {
        let reorders = matches!(letter, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        match letter {
            _ if kept.contains(&letter) || !(letter.is_control() || reorders) => {
                escaped.push(letter)
            }
            '\n' | '\r' | '\t' => escaped.extend(letter.escape_default()),
            _ => escaped.push_str(&format!("\\u{:04x}", u32::from(letter))),
        }
    }
    escaped
}
