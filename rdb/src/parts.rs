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
        self.ends.iter().enumerate().map(|(index, &end)| {
            let start = index.checked_sub(1).map_or(0, |before| self.ends[before]);
            &self.bytes[start..end]
        })
    }

    /// The first with the second, the third with the fourth, and so on.
    pub fn pairs(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.iter().step_by(2).zip(self.iter().skip(1).step_by(2))
    }

    /// The memory in use.
    pub fn bytes(&self) -> usize {
        self.bytes.len() + size_of_val(&*self.ends)
    }
}
