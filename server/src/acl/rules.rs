//! The words that define a user, such as `on`, `>password`, `~jobs:*` or `(+get ~cache:*)`.

use std::borrow::Cow;

/// Why a rule cannot be applied. The texts are Redis's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each has its text")]
pub enum RuleError {
    #[error("Syntax error")]
    Syntax,
    #[error("Unknown command or category name in ACL")]
    UnknownName,
    #[error("Allowing first-arg of a subcommand is not supported")]
    ArgumentOfSubcommand,
    #[error("The password you are trying to remove from the user does not exist")]
    NoSuchPassword,
    #[error(
        "The password hash must be exactly 64 characters and contain only lowercase hexadecimal characters"
    )]
    BadHash,
    #[error(
        "Adding a pattern after the * pattern (or the 'allkeys' flag) is not valid and does not have \
         any effect. Try 'resetkeys' to start with an empty list of patterns"
    )]
    AfterAllKeys,
    #[error(
        "Adding a pattern after the * pattern (or the 'allchannels' flag) is not valid and does not \
         have any effect. Try 'resetchannels' to start with an empty list of channels"
    )]
    AfterAllChannels,
    #[error("Unmatched parenthesis in acl selector")]
    OpenSelector,
}

/// Joins the words of each selector, from its `(` to its `)`. The error is the first word of one that
/// does not end.
pub(super) fn join_selectors<'w>(
    words: impl IntoIterator<Item = &'w [u8]>,
) -> Result<Vec<Cow<'w, [u8]>>, &'w [u8]> {
    let (mut words, mut rules) = (words.into_iter(), Vec::new());
    while let Some(first) = words.next() {
        let mut rule = Cow::from(first);
        while rule.starts_with(b"(") && !rule.ends_with(b")") {
            rule.to_mut().push(b' ');
            rule.to_mut().extend_from_slice(words.next().ok_or(first)?);
        }
        rules.push(rule);
    }
    Ok(rules)
}

/// Whether text can be one word of a line of rules.
pub(super) fn is_word(text: &[u8]) -> bool {
    !text.iter().any(|&byte| byte.is_ascii_whitespace() || matches!(byte, 0 | 0x0b))
}
