//! One user: its passwords and its selectors.

use bytes::Bytes;
use ring::digest::{SHA256, digest};
use subtle::{Choice, ConstantTimeEq};

use super::rules::{is_word, join_selectors};
use super::{Denial, Need, Row, RuleError, Selector};

/// A SHA-256 in lower-case hexadecimal.
pub(super) type Hash = [u8; 64];

pub(super) fn hash(text: &[u8]) -> Hash {
    let digest = digest(&SHA256, text);
    let nibble = |at: usize| digest.as_ref()[at / 2] >> (4 - 4 * (at % 2)) & 0xf;
    std::array::from_fn(|at| b"0123456789abcdef"[usize::from(nibble(at))])
}

/// It is not `Debug`, since it holds the hashes of passwords.
#[derive(Clone, PartialEq)]
pub struct User {
    /// It has no white space.
    pub name: Bytes,
    is_on: bool,
    needs_no_password: bool,
    /// Redis's flag about `RESTORE`, which is only shown, since every payload is checked here.
    skips_sanitizing: bool,
    passwords: Vec<Hash>,
    /// The root, and then those in parentheses.
    selectors: Vec<Selector>,
    is_unrestricted: bool,
    /// About how much memory it takes.
    bytes: usize,
}

impl User {
    /// One that is off and may do nothing, but with `has_all_channels` use those. `None` for a name that
    /// a line of rules could not hold.
    pub fn new(name: &[u8], rows: &[Row], has_all_channels: bool) -> Option<User> {
        (!name.is_empty() && is_word(name)).then(|| User {
            name: Bytes::copy_from_slice(name),
            is_on: false,
            needs_no_password: false,
            skips_sanitizing: false,
            passwords: Vec::new(),
            selectors: vec![Selector::new(rows, has_all_channels)],
            is_unrestricted: false,
            bytes: 0,
        })
    }

    /// One that needs no password and may do anything.
    pub fn unrestricted(name: &'static [u8], rows: &[Row]) -> User {
        let user = User::new(name, rows, true).expect("the name is a word");
        let rules = ["on", "nopass", "~*", "+@all"].map(str::as_bytes);
        user.changed(rules, rows, true).expect("the rules are valid")
    }

    /// With more rules. An error comes with the rule that it is about. `has_all_channels` is what a
    /// selector starts with.
    pub fn changed<'w>(
        &self,
        words: impl IntoIterator<Item = &'w [u8]>,
        rows: &[Row],
        has_all_channels: bool,
    ) -> Result<User, (Vec<u8>, RuleError)> {
        let mut user = self.clone();
        for rule in join_selectors(words).map_err(|word| (word.into(), RuleError::OpenSelector))? {
            user.apply(&rule, rows, has_all_channels).map_err(|error| (rule.into(), error))?;
        }
        user.bytes =
            user.line().len() + user.selectors.len() * (size_of::<Selector>() + rows.len());
        user.is_unrestricted = user.selectors.iter().any(Selector::allows_everything);
        Ok(user)
    }

    fn apply(
        &mut self,
        rule: &[u8],
        rows: &[Row],
        has_all_channels: bool,
    ) -> Result<(), RuleError> {
        match (&rule.to_ascii_lowercase()[..], rule) {
            // Valkey writes the second into its files. No user is confined to some databases here.
            (b"" | b"alldbs", _) => {}
            (b"on", _) => self.is_on = true,
            (b"off", _) => self.is_on = false,
            (b"sanitize-payload", _) => self.skips_sanitizing = false,
            (b"skip-sanitize-payload", _) => self.skips_sanitizing = true,
            (b"nopass", _) => (self.passwords, self.needs_no_password) = (Vec::new(), true),
            (b"resetpass", _) => (self.passwords, self.needs_no_password) = (Vec::new(), false),
            (b"clearselectors", _) => self.selectors.truncate(1),
            (b"reset", _) => {
                *self = User::new(&self.name, rows, has_all_channels).ok_or(RuleError::Syntax)?
            }
            (_, [b'>', password @ ..]) => self.add_password(hash(password)),
            (_, [b'#', digits @ ..]) => self.add_password(parse_hash(digits)?),
            (_, [b'<', password @ ..]) => self.remove_password(hash(password))?,
            (_, [b'!', digits @ ..]) => self.remove_password(parse_hash(digits)?)?,
            (_, [b'(', inner @ .., b')']) => {
                let mut selector = Selector::new(rows, has_all_channels);
                let mut rules = inner.split(u8::is_ascii_whitespace).filter(|it| !it.is_empty());
                rules.try_for_each(|rule| selector.apply(rule, rows))?;
                self.selectors.push(selector);
            }
            _ => self.selectors[0].apply(rule, rows)?,
        }
        Ok(())
    }

    fn add_password(&mut self, hash: Hash) {
        self.needs_no_password = false;
        self.passwords.extend((!self.passwords.contains(&hash)).then_some(hash));
    }

    fn remove_password(&mut self, hash: Hash) -> Result<(), RuleError> {
        let at = self.passwords.iter().position(|known| *known == hash);
        at.map(|at| _ = self.passwords.remove(at)).ok_or(RuleError::NoSuchPassword)
    }

    /// With this as its only password, or with none needed.
    pub(super) fn with_password(&self, password: Option<&str>) -> User {
        let passwords = Vec::from_iter(password.map(|password| hash(password.as_bytes())));
        User { needs_no_password: password.is_none(), passwords, ..self.clone() }
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Whether any password will do.
    pub fn needs_no_password(&self) -> bool {
        self.needs_no_password
    }

    pub(super) fn accepts_anyone(&self) -> bool {
        self.is_on && self.needs_no_password
    }

    /// Comparing hashes hides a password's length as well as its bytes.
    pub(super) fn accepts(&self, password: &[u8]) -> bool {
        let given = hash(password);
        let matches = self.passwords.iter().fold(Choice::from(0), |any, it| any | it.ct_eq(&given));
        self.is_on && (self.needs_no_password || matches.into())
    }

    /// Whether [`User::check`] could never fail.
    #[inline]
    pub fn is_unrestricted(&self) -> bool {
        self.is_unrestricted
    }

    /// Checks a request for the command in this row.
    pub fn check(&self, row: usize, first_argument: &[u8], needs: &[Need]) -> Result<(), Denial> {
        let mut furthest = Denial::Command;
        for selector in &self.selectors {
            match selector.check(row, first_argument, needs) {
                Ok(()) => return Ok(()),
                Err(denial) => furthest = furthest.max(denial),
            }
        }
        Err(furthest)
    }

    /// Whether any of its selectors has this, whatever the command.
    pub fn meets(&self, need: Need) -> bool {
        self.selectors.iter().any(|selector| selector.meets(need))
    }

    /// The words for its state.
    pub fn flags(&self) -> impl Iterator<Item = &'static str> {
        let sanitizing =
            if self.skips_sanitizing { "skip-sanitize-payload" } else { "sanitize-payload" };
        let state = if self.is_on { "on" } else { "off" };
        [Some(state), self.needs_no_password.then_some("nopass"), Some(sanitizing)]
            .into_iter()
            .flatten()
    }

    /// The hashes of its passwords.
    pub fn password_hashes(&self) -> impl Iterator<Item = &[u8]> {
        self.passwords.iter().map(|hash| &hash[..])
    }

    /// The root, and then the others.
    pub fn selectors(&self) -> &[Selector] {
        &self.selectors
    }

    /// Rules that make this user of a new one. A selector in parentheses is one rule.
    pub(super) fn rules(&self) -> Vec<Vec<u8>> {
        let flags = self.flags().map(Vec::from);
        let passwords = self.password_hashes().map(|hash| [b"#", hash].concat());
        let others =
            self.selectors[1..].iter().map(|it| [b"(", &it.rules().join(&b' ')[..], b")"].concat());
        flags.chain(passwords).chain(self.selectors[0].rules()).chain(others).collect()
    }

    /// Its line in `ACL LIST` and in the file.
    pub fn line(&self) -> Vec<u8> {
        [b"user ", &self.name[..], b" ", &self.rules().join(&b' ')].concat()
    }
}

fn parse_hash(digits: &[u8]) -> Result<Hash, RuleError> {
    let is_hex = digits.iter().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'));
    digits.try_into().ok().filter(|_| is_hex).ok_or(RuleError::BadHash)
}
