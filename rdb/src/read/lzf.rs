//! LZF decompression, into a buffer that is reused.

/// Three bytes of input repeat at most 264 of output.
pub const EXPANSION_MAX: usize = 88;
/// Short runs are copied as one block of this size, which needs no call and no loop. What is
/// copied too much is overwritten by the next run, or lies in the slack behind the output.
const BLOCK: usize = 32;

/// Decompresses `input`. Returns `None` if it is malformed or does not give exactly `len` bytes.
pub fn decompress<'a>(mut input: &[u8], len: usize, buffer: &'a mut Vec<u8>) -> Option<&'a [u8]> {
    if len > input.len().saturating_mul(EXPANSION_MAX) {
        return None;
    }
    if buffer.len() < len + BLOCK {
        buffer.resize(len + BLOCK, 0);
    }
    let output = &mut buffer[..len + BLOCK];
    let mut end = 0;
    while let Some(&control) = input.split_off_first() {
        let control = usize::from(control);
        let mut run = control >> 5;
        if run == 0 {
            run = control + 1;
            match input.first_chunk::<BLOCK>() {
                Some(block) => output[end..end + BLOCK].copy_from_slice(block),
                None => output[end..end + run].copy_from_slice(input.get(..run)?),
            }
            input = &input[run..];
        } else {
            if run == 7 {
                run += usize::from(*input.split_off_first()?);
            }
            run += 2;
            let distance = ((control & 0x1f) << 8 | usize::from(*input.split_off_first()?)) + 1;
            repeat(output, end.checked_sub(distance)?, end, run)?;
        }
        end += run;
        if end > len {
            return None;
        }
    }
    (end == len).then_some(&output[..len])
}

/// Appends `run` bytes from `from` at `end`. Where the two overlap, the pattern repeats.
#[inline]
fn repeat(output: &mut [u8], from: usize, mut end: usize, run: usize) -> Option<()> {
    if run <= BLOCK && from + run <= end {
        output.copy_within(from..from + BLOCK, end);
        return Some(());
    }
    let stop = Some(end + run).filter(|&stop| stop <= output.len())?;
    while end < stop {
        let step = (end - from).min(stop - end);
        output.copy_within(from..from + step, end);
        end += step;
    }
    Some(())
}

#[cfg(test)]
mod tests {
    fn decompress(input: &[u8], len: usize) -> Option<Vec<u8>> {
        super::decompress(input, len, &mut Vec::new()).map(<[u8]>::to_vec)
    }

    #[test]
    fn an_overlapping_reference_repeats_its_pattern() {
        assert_eq!(decompress(b"\x01ab\xe0\x00\x01", 11).unwrap(), b"abababababa");
    }

    #[test]
    fn wrong_lengths_and_references_are_refused() {
        assert_eq!(decompress(b"\x01ab", 3), None);
        assert_eq!(decompress(b"\x01ab", 1), None);
        assert_eq!(decompress(b"\x02ab", 3), None);
        assert_eq!(decompress(b"\x01ab\x20\x02", 5), None);
        assert_eq!(decompress(b"\x01ab", 1 << 40), None);
    }
}
