//! Bitmaps far larger than the memory budget. The random comparison covers the replies.

use forebay_tests::{Client, Group, Server};

use crate::memory::assert_within_budget;

/// Segments are small, since the zeros with which they are prepared count as written.
const BUDGET: &str = "--maxmemory 32mb --segment-size 2mb";
const MIB: usize = 1 << 20;

#[track_caller]
fn assert_others_were_served(server: &mut Server) {
    assert_within_budget(server);
    assert_eq!(server.client().info_number("blocking_reads_total"), 0);
}

fn written_bytes(client: &mut Client) -> u64 {
    client.info_number("disk_written_bytes_total")
}

#[test]
fn the_longest_bitmap_takes_little_memory_and_little_disk() {
    let mut server = Server::with_flags(BUDGET);
    let mut client = server.client();
    let before = written_bytes(&mut client);
    server.converse(
        r#"
        SETBIT b 4294967296 1 => -ERR bit offset is not an integer or out of range
        SETBIT b 4294967295 1 => 0
        SETBIT b 2147483648 1 => 0
        BITFIELD c SET u8 4000000000 255 => [0]
        STRLEN b => 536870912
        BITOP OR c c b => 536870912
        "#,
    );
    let written = written_bytes(&mut client) - before;
    assert!(written < 32 * MIB as u64, "{written} bytes");
    assert_others_were_served(&mut server);
    server.converse(
        r#"
        ! crash
        GETBIT b 4294967295 => 1
        GETBIT b 4294967294 => 0
        DEL b => 1
        ! restart
        BITCOUNT c => 10
        BITPOS c 1 => 2147483648
        BITPOS c 1 4000000008 -1 BIT => 4294967295
        "#,
    );
    assert_others_were_served(&mut server);
}

#[test]
fn bitmaps_larger_than_the_budget_are_combined_and_counted() {
    const LEN: usize = 48 * MIB;
    let mut server = Server::with_flags(BUDGET);
    let mut client = server.client();
    // Pieces of the first are longer than a block of BITOP, and those of the second lie across blocks.
    for (key, byte, piece_bytes) in [("a", 0b1100_1100, 6 * MIB), ("b", 0b1010_0000, 3 * MIB / 16)]
    {
        for _ in 0..LEN / piece_bytes {
            client.call(&[b"APPEND", key.as_bytes(), &vec![byte; piece_bytes]]);
        }
    }
    client.check("BITOP ONE c a b", &LEN.to_string());
    client.check("BITOP DIFF a a c none", &LEN.to_string());
    assert_others_were_served(&mut server);

    server.crash_and_restart();
    let mut client = server.client();
    client.check("BITCOUNT c", &(4 * LEN).to_string());
    client.check("GETRANGE c -2 -1", r#""ll""#);
    client.check("BITCOUNT a 1 -1 BIT", &(LEN - 1).to_string());
    let before = written_bytes(&mut client);
    for offset in (1..8 * LEN).step_by(8 * MIB) {
        client.check(&format!("SETBIT c {offset} 0"), "1");
    }
    let written = written_bytes(&mut client) - before;
    assert!(written < LEN as u64 / 2, "{written} bytes");
    client.check("BITCOUNT c", &(4 * LEN - LEN / MIB).to_string());
    assert_others_were_served(&mut server);
}

#[test]
fn a_new_leader_has_the_sparse_bitmaps_of_the_old_one() {
    let mut group = Group::start(BUDGET);
    let leader = group.leader();
    group[leader].converse(
        r#"
        SETBIT b 4294967295 1 => 0
        SETBIT c 80000000 1 => 0
        BITOP XOR c b c => 536870912
        DEL b => 1
        "#,
    );
    group[leader].kill();
    let leader = group.leader();
    group[leader].converse(
        r#"
        BITCOUNT c => 2
        BITPOS c 1 => 80000000
        "#,
    );
}
