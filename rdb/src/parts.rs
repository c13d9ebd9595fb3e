//! Byte strings, one after another in a buffer that is reused.

#[derive(Default)]
pub struct Parts {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Parts {
    #[inline]
    pub fn push(&mut self, part: &[u8]) {
        self.bytes.extend_from_slice(part);
        self.ends.push(self.bytes.len());
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.ends.clear();
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> + Clone {
        let mut start = 0;
        self.ends.iter().map(move |&end| &self.bytes[std::mem::replace(&mut start, end)..end])
    }

    /// The strings in pairs: the first with the second, the third with the fourth, and so on.
    pub fn pairs(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let mut parts = self.iter();
        std::iter::from_fn(move || parts.next().zip(parts.next()))
    }

    /// The memory in use.
    pub fn bytes(&self) -> usize {
        self.bytes.len() + size_of_val(&*self.ends)
    }
}
