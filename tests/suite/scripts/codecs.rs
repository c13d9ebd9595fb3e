//! Seeded random input, valid and mangled, goes through Redis's codecs and ours.
//! `FOREBAY_TEST_SEED` chooses other input.

use fastrand::Rng;
use forebay_tests::{Server, test_seed};

use super::agree;

const CASES: usize = 3000;

/// Evaluates `ARGV[1]` with the other arguments as `...`, and spells out its values or its error.
const PROBE: &str = r#"
local function show(value)
  if type(value) == "number" then return value == value and string.format("%.17g", value) or "nan" end
  if type(value) == "string" then return "'" .. value .. "'" end
  if type(value) ~= "table" then return type(value) == "boolean" and tostring(value) or type(value) end
  local fields = {}
  for key, field in pairs(value) do fields[#fields + 1] = show(key) .. "=" .. show(field) end
  -- The order of `<` on strings follows the server's locale.
  for index, field in ipairs(fields) do fields[index] = {redis.sha1hex(field), field} end
  table.sort(fields, function(a, b) return a[1] < b[1] end)
  for index, field in ipairs(fields) do fields[index] = field[2] end
  return "{" .. table.concat(fields, ",") .. "}"
end
return show({pcall(assert(loadstring("return " .. ARGV[1], "=case")), unpack(ARGV, 2))})
"#;

/// Compares an expression and the arguments that it takes as `...`.
fn agree_on(mut case: impl FnMut(&mut Rng) -> (String, Vec<u8>)) {
    let mut rng = Rng::with_seed(test_seed());
    let digest = Server::start().client().call(&["SCRIPT", "LOAD", PROBE]);
    let mut requests = vec![vec![b"SCRIPT".to_vec(), b"LOAD".to_vec(), PROBE.into()]];
    for _ in 0..CASES {
        let (expression, input) = case(&mut rng);
        let words = [b"EVALSHA", digest.bytes(), b"0", expression.as_bytes(), &input];
        requests.push(words.map(<[u8]>::to_vec).into());
    }
    agree(2, &requests);
}

fn pick<'a>(rng: &mut Rng, choices: &'a str) -> &'a str {
    rng.choice(choices.split(' ').collect::<Vec<_>>()).unwrap()
}

fn several(
    rng: &mut Rng,
    most: usize,
    separator: &str,
    mut one: impl FnMut(&mut Rng) -> String,
) -> String {
    let items: Vec<_> = (0..rng.usize(..=most)).map(|_| one(rng)).collect();
    items.join(separator)
}

/// A number as both Lua and JSON write it. Many lie next to a power of two or ten.
fn number(rng: &mut Rng) -> String {
    let sign = if rng.u8(..3) == 0 { "-" } else { "" };
    let magnitude = match rng.u8(..6) {
        0 => f64::from(rng.u8(..)),
        1 => 2f64.powi(rng.i32(0..63)) + f64::from(rng.i8(-1..=1)),
        2 => 10f64.powi(rng.i32(-8..18)) * [1.0, 0.999_999_999_999_999][rng.usize(..2)],
        3 => f64::from(rng.u32(..)) / 8.0,
        4 => rng.f64() * 1000.0,
        _ => f64::from_bits(rng.u64(..f64::INFINITY.to_bits())),
    };
    format!("{sign}{magnitude:?}")
}

fn lua_string(rng: &mut Rng) -> String {
    match rng.u8(..20) {
        0 => format!("('x'):rep({})", pick(rng, "31 32 255 256 65535 65536")),
        _ => format!("'{}'", several(rng, 6, "", |rng| format!("\\{:03}", rng.u8(..)))),
    }
}

fn lua_value(rng: &mut Rng, depth: u8) -> String {
    let most = if rng.u8(..8) == 0 { 20 } else { 4 };
    let field = |rng: &mut Rng| {
        let key = pick(rng, "'a' 'id' 'name' '' '/' 1 2 3 9 30 0 -1 1.5");
        // The place of a nil field, and so the order of the others, depends on when Lua collects.
        format!("[{key}]={} or false", lua_value(rng, depth + 1))
    };
    match rng.u8(..if depth < 3 { 7 } else { 4 }) {
        0 => pick(rng, "true false nil cjson.null").into(),
        1 => lua_string(rng),
        2 | 3 => number(rng),
        4 | 5 => format!("{{{}}}", several(rng, most, ",", |rng| lua_value(rng, depth + 1))),
        _ => format!("{{{}}}", several(rng, most, ",", field)),
    }
}

fn json(rng: &mut Rng, depth: u8) -> String {
    let string = |rng: &mut Rng| {
        let pieces =
            r#"a job é 😀 \" \\ \/ \b \f \n \r \t \u0000 \u00e9 \u20AC \ud83d\ude00 \ud83d"#;
        format!("\"{}\"", several(rng, 4, "", |rng| pick(rng, pieces).into()))
    };
    let field = |rng: &mut Rng| format!("{}:\t{}", string(rng), json(rng, depth + 1));
    match rng.u8(..if depth < 3 { 7 } else { 4 }) {
        0 => {
            pick(rng, "true false null -0 1E+2 0x1F 0x1.8p1 007 +1 1. -.5 inf -Infinity NaN 1e999")
                .into()
        }
        1 => string(rng),
        2 | 3 => number(rng),
        4 | 5 => format!("[{}]", several(rng, 4, ", ", |rng| json(rng, depth + 1))),
        _ => format!("{{{}\r\n}}", several(rng, 4, ",", field)),
    }
}

/// Any marker with as many bytes as it announces, not only what our packer writes.
fn msgpack(rng: &mut Rng, depth: u8, out: &mut Vec<u8>) {
    let (len, width) = (rng.u8(..4), rng.u8(..4));
    let mut header = |small: u8, first: u8, least: usize, width: u8| match width.checked_sub(1) {
        None => out.push(small + len),
        Some(step) => {
            out.push(first + step);
            out.extend(&u32::from(len).to_be_bytes()[4 - (least << step)..]);
        }
    };
    let (bytes, values) = match rng.u8(..if depth < 3 { 8 } else { 5 }) {
        0 => (1, 0),
        1 | 2 => {
            out.push(rng.choice([0xcc, 0xd0]).unwrap() + width);
            (1 << width, 0)
        }
        3 => {
            out.push(0xca + width % 2);
            (4 << (width % 2), 0)
        }
        4 => {
            header(0xa0, 0xd9, 1, width);
            (len, 0)
        }
        5 | 6 => {
            header(0x90, 0xdc, 2, width % 3);
            (0, len)
        }
        _ => {
            header(0x80, 0xde, 2, width % 3);
            (0, 2 * len)
        }
    };
    out.extend((0..bytes).map(|_| rng.u8(..)));
    (0..values).for_each(|_| msgpack(rng, depth + 1, out));
}

/// Leaves half of the inputs as they are.
fn mangle(rng: &mut Rng, mut bytes: Vec<u8>) -> Vec<u8> {
    while rng.bool() && !bytes.is_empty() {
        let at = rng.usize(..bytes.len());
        match rng.u8(..5) {
            0 => bytes.truncate(at),
            1 => drop(bytes.remove(at)),
            2 => bytes[at] = rng.u8(..),
            _ => bytes.insert(at, bytes[rng.usize(..bytes.len())]),
        }
    }
    bytes
}

fn struct_format(rng: &mut Rng) -> String {
    let options = "< > ! !2 !4 !3 b B h H l L T i I i1 i3 I5 i8 I12 i33 f d x s c Bc0 c3 ?";
    several(rng, 5, "", |rng| pick(rng, options).into())
}

#[test]
fn cjson_encodes_as_in_redis() {
    agree_on(|rng| (format!("cjson.encode({})", lua_value(rng, 0)), Vec::new()));
}

#[test]
fn cjson_decodes_as_in_redis() {
    agree_on(|rng| {
        let text = json(rng, 0).into_bytes();
        ("cjson.decode(...)".into(), mangle(rng, text))
    });
}

#[test]
fn cmsgpack_packs_as_in_redis() {
    agree_on(|rng| {
        let values = several(rng, 2, ",", |rng| lua_value(rng, 0));
        (format!("cmsgpack.pack({values})"), Vec::new())
    });
}

#[test]
fn cmsgpack_unpacks_as_in_redis() {
    agree_on(|rng| {
        let mut bytes = Vec::new();
        (0..rng.u8(1..4)).for_each(|_| msgpack(rng, 0, &mut bytes));
        let call = pick(rng, "unpack(...) unpack(...) unpack_one(...) unpack_limit(...,2,1)");
        (format!("cmsgpack.{call}"), mangle(rng, bytes))
    });
}

#[test]
fn struct_packs_as_in_redis() {
    agree_on(|rng| {
        // C leaves open what becomes of a number that no integer holds.
        let value = |rng: &mut Rng| match rng.u8(..12) {
            0 => lua_string(rng),
            _ => format!("{}.5", rng.i64(..) >> rng.u8(1..64)),
        };
        let (format, values) = (struct_format(rng), several(rng, 9, ",", value));
        let call = match rng.u8(..5) {
            0 => "struct.size(...)".into(),
            _ => format!("struct.pack(..., unpack({{{values}}}))"),
        };
        (call, format.into())
    });
}

#[test]
fn struct_unpacks_as_in_redis() {
    agree_on(|rng| {
        let (format, len) = (struct_format(rng), rng.u8(..40));
        let call = format!("struct.unpack('{format}', ..., {})", rng.u8(..=len.min(7) + 1));
        let bytes = (0..len).map(|_| rng.u8(..) >> rng.u8(..8));
        (call, bytes.collect())
    });
}

#[test]
fn bit_computes_as_in_redis() {
    agree_on(|rng| {
        let name = pick(rng, "tobit bnot bswap band bor bxor lshift rshift arshift rol ror tohex");
        (format!("bit.{name}({})", several(rng, 4, ",", number)), Vec::new())
    });
}
