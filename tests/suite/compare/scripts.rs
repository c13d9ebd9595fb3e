//! Scripts that pass their arguments on to commands.

use forebay_tests::TINY;

use super::compare;
use super::family::{Family, rule};

pub const SCRIPTS: Family = Family {
    key_prefix: "scripted",
    slots: &[
        ("call", |rng| match rng.u8(..3) {
            0 => "return redis.call(unpack(ARGV))".into(),
            1 => "return {redis.pcall(unpack(ARGV)), 'after'}".into(),
            _ => "redis.setresp(3) local reply = redis.call(unpack(ARGV)) return reply".into(),
        }),
        // It fails midway when the second key is no list, and then keeps its pop.
        ("requeue", |_| {
            "for _ = 1, math.min(tonumber(ARGV[1]), 60) do
               local job = redis.call('LPOP', KEYS[1])
               if not job then return 'drained' end
               redis.call('RPUSH', KEYS[2], redis.sha1hex(job), #job / 4)
             end"
            .into()
        }),
    ],
    rules: &[
        rule(8, "EVAL <call> 0 RPUSH|LPUSH <key> { <value> }").never_mangled(),
        rule(3, "EVAL <call> 0 LPOP|RPOP <key> [ <count> ]").never_mangled(),
        rule(3, "EVAL|EVAL_RO <call> 0 LRANGE|LTRIM <key> <index> <index>").never_mangled(),
        rule(1, "EVAL <call> 0 BLMOVE <key> <any-key> LEFT RIGHT 0").never_mangled(),
        rule(1, "EVAL <call> 0 SET <key> <value> [ NX|XX ] [ GET ]").never_mangled(),
        rule(2, "EVAL|EVAL_RO <call> 0 GET|TYPE|DEL|LLEN <any-key>").never_mangled(),
        rule(3, "EVAL <requeue> 2 <key> <any-key> <count>"),
    ],
    read_back: &[rule(1, "LRANGE <key> 0 -1"), rule(1, "GET <key>")],
};

#[test]
fn scripts_alone() {
    compare(&[&SCRIPTS], TINY);
}
