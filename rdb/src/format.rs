//! The numbers that the reader and the writer share.

use crc_fast::{CrcAlgorithm, Digest};

/// What a byte means where a key may start, if it is not a type.
pub mod opcode {
    pub const HASH_TEMPLATE: u8 = 242;
    /// Modules' data about the next key in Redis; a slot migration in progress in Valkey.
    pub const KEY_META_OR_SLOT_IMPORT: u8 = 243;
    pub const SLOT_INFO: u8 = 244;
    pub const FUNCTION: u8 = 245;
    pub const MODULE_AUX: u8 = 247;
    pub const IDLE: u8 = 248;
    pub const FREQUENCY: u8 = 249;
    pub const AUX: u8 = 250;
    pub const RESIZE_DB: u8 = 251;
    pub const DEADLINE_MS: u8 = 252;
    pub const DEADLINE_S: u8 = 253;
    pub const SELECT_DB: u8 = 254;
    pub const END: u8 = 255;
}

/// A value's type together with its encoding.
pub mod encoding {
    pub const STRING: u8 = 0;
    pub const LIST: u8 = 1;
    pub const SET: u8 = 2;
    pub const SORTED_SET_TEXT: u8 = 3;
    pub const HASH: u8 = 4;
    pub const SORTED_SET: u8 = 5;
    pub const MODULE: u8 = 7;
    pub const LIST_ZIPLIST: u8 = 10;
    pub const SET_INTSET: u8 = 11;
    pub const SORTED_SET_ZIPLIST: u8 = 12;
    pub const HASH_ZIPLIST: u8 = 13;
    pub const LIST_OF_ZIPLISTS: u8 = 14;
    pub const STREAM_5_0: u8 = 15;
    pub const HASH_LISTPACK: u8 = 16;
    pub const SORTED_SET_LISTPACK: u8 = 17;
    pub const LIST_OF_LISTPACKS: u8 = 18;
    pub const STREAM_7_0: u8 = 19;
    pub const SET_LISTPACK: u8 = 20;
    pub const STREAM_7_2: u8 = 21;
    /// The last encoding that Redis and Valkey have in common.
    pub const SHARED_MAX: u8 = STREAM_7_2;
    pub const VALKEY_HASH_EXPIRING: u8 = 22;
    pub const HASH_EXPIRING: u8 = 24;
    pub const HASH_LISTPACK_EXPIRING: u8 = 25;
    pub const STREAM_8_6: u8 = 26;
    pub const STREAM_8_8: u8 = 27;
    pub const ARRAY: u8 = 28;
    pub const HASH_TEMPLATE_FIRST: u8 = 29;
    pub const HASH_TEMPLATE_LAST: u8 = 32;
}

/// Flags of an entry in a stream's node.
pub mod entry_flag {
    pub const DELETED: i64 = 1;
    /// The entry has the node's field names, and stores only values.
    pub const SAME_NAMES: i64 = 2;
}

/// Announces a big-endian 32-bit length.
pub const LENGTH_32: u8 = 0x80;
/// Announces a big-endian 64-bit length.
pub const LENGTH_64: u8 = 0x81;
/// Ends a listpack or ziplist.
pub const PACK_END: u8 = 0xff;
/// A listpack starts with its size (4 bytes) and its number of items (2 bytes).
pub const LISTPACK_HEADER_BYTES: usize = 6;

pub fn crc64() -> Digest {
    Digest::new(CrcAlgorithm::Crc64Redis)
}

/// How many bytes repeat a listpack item's size behind it, at 7 bits each.
#[inline]
pub fn back_length_bytes(item_bytes: usize) -> usize {
    (item_bytes | 1).ilog2() as usize / 7 + 1
}

/// Whether servers disagree on an item of this size. Redis before 8.8 and Valkey before 9.1 put
/// a zero in front of its back length, and neither kind of server reads the other's form.
#[inline]
pub fn is_disputed_size(item_bytes: usize) -> bool {
    matches!(item_bytes, 0x3fff | 0x1f_ffff | 0xfff_ffff)
}

#[cfg(test)]
mod tests {
    #[test]
    fn crc64_gives_the_check_value() {
        let mut digest = super::crc64();
        digest.update(b"1234");
        digest.update(b"56789");
        assert_eq!(digest.finalize(), 0xe9c6_d914_c4b8_d9ca);
    }
}
