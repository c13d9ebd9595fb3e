use fastrand::Rng;

use super::*;

const LIMITS: Limits = Limits {
    bulk_bytes: 100_000,
    request_bytes: 150_000,
    request_setting: "maxmemory",
    authenticated: true,
};

type Request = Vec<Vec<u8>>;

/// Feeds `wire` in pieces of the sizes that `cut` gives, as a connection would.
fn parse(
    mut wire: &[u8],
    limits: Limits,
    mut cut: impl FnMut() -> usize,
) -> (Vec<Request>, Option<ProtocolError>) {
    let mut parser = Parser::default();
    let (mut requests, mut held, mut error) = (Vec::new(), Vec::new(), None);
    let mut fed = 0;
    while !wire.is_empty() && error.is_none() {
        let (piece, rest) = wire.split_at(cut().min(wire.len()));
        wire = rest;
        fed += piece.len();
        held.extend_from_slice(piece);
        match parser.feed(&held, &limits) {
            Ok(rest) => held = rest.to_vec(),
            Err(failure) => error = Some(failure),
        }
        assert!(parser.bytes() <= fed * 5, "memory follows the bytes that arrived");
        let whole = parser.take_requests();
        requests
            .extend(whole.iter().map(|args| args.iter().map(<[u8]>::to_vec).collect::<Request>()));
    }
    (requests, error)
}

fn random_requests(rng: &mut Rng) -> (Vec<Request>, Vec<u8>) {
    let argument = |rng: &mut Rng| {
        let len = [rng.usize(..4), rng.usize(..40), rng.usize(1020..1030), rng.usize(..3000)];
        let len = len[rng.usize(..4)];
        (0..len).map(|_| b"\r\n$*a1"[rng.usize(..6)]).collect::<Vec<u8>>()
    };
    let requests: Vec<Request> = (0..rng.usize(1..5))
        .map(|_| (0..rng.usize(1..4)).map(|_| argument(rng)).collect())
        .collect();
    let mut wire = Vec::new();
    for request in &requests {
        wire.extend(format!("*{}\r\n", request.len()).bytes());
        for argument in request {
            wire.extend(format!("${}\r\n", argument.len()).bytes());
            wire.extend_from_slice(argument);
            wire.extend(b"\r\n");
        }
    }
    (requests, wire)
}

#[test]
fn requests_survive_any_cutting() {
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let (requests, wire) = random_requests(&mut rng);
        let longest = [2, 20, 5000][rng.usize(..3)];
        assert_eq!(parse(&wire, LIMITS, || rng.usize(1..longest)), (requests, None), "seed {seed}");
    }
}

#[test]
fn damaged_input_parses_the_same_however_it_is_cut() {
    const NOISE: &[u8] = b"\r\n$*-0159 \"'\\x\0\xff";
    let mut refused = 0;
    for seed in 0..2000 {
        let mut rng = Rng::with_seed(seed);
        let (_, mut wire) = random_requests(&mut rng);
        for _ in 0..rng.usize(1..4) {
            // Half the damage goes near the start, where it is sure to meet the framing.
            let reach = if rng.bool() { wire.len() } else { wire.len().min(12) };
            let (at, noise) = (rng.usize(..reach), NOISE[rng.usize(..NOISE.len())]);
            match rng.u8(..3) {
                0 => wire[at] = noise,
                1 => wire.insert(at, noise),
                _ => _ = wire.remove(at),
            }
        }
        let whole = parse(&wire, LIMITS, || usize::MAX);
        assert_eq!(parse(&wire, LIMITS, || rng.usize(1..200)), whole, "seed {seed}");
        assert!(whole.0.iter().all(|request| !request.is_empty()), "seed {seed}");
        refused += usize::from(whole.1.is_some());
    }
    assert!((200..2000).contains(&refused), "{refused} inputs were refused");
}

#[test]
fn inline_commands_and_empty_requests() {
    let (requests, error) = parse(b"\r\n*0\r\n*-1\r\nECHO \"a b\"\r\nPING\n", LIMITS, || 3);
    assert_eq!(requests, [vec![b"ECHO".to_vec(), b"a b".to_vec()], vec![b"PING".to_vec()]]);
    assert_eq!(error, None);
}

#[test]
fn errors_name_their_cause() {
    let digits = "1".repeat(LINE_BYTES_MAX + 1);
    let filler = "x".repeat(100_000);
    for (wire, expected) in [
        ("*x\r\n".to_owned(), "invalid multibulk length"),
        ("*2147483648\r\n".into(), "invalid multibulk length"),
        ("*1\r\n:1\r\n".into(), "expected '$', got ':'"),
        ("*1\r\n$-1\r\n".into(), "invalid bulk length"),
        ("*1\r\n$100001\r\n".into(), "invalid bulk length"),
        ("*1\r\n$1\r\nabc".into(), "expected CRLF"),
        ("a \"b\r\n".into(), "unbalanced quotes in request"),
        (format!("*{digits}"), "too big mbulk count string"),
        (format!("*1\r\n${digits}"), "too big bulk count string"),
        (digits.clone(), "too big inline request"),
        (format!("*2\r\n$100000\r\n{filler}\r\n$60000\r\n"), "raise maxmemory to accept it"),
    ] {
        let error = parse(wire.as_bytes(), LIMITS, || 4096).1.unwrap().to_string();
        assert!(error.ends_with(expected), "{error}");
    }
}

#[test]
fn strangers_send_one_small_request_at_a_time() {
    let limits = Limits { authenticated: false, ..LIMITS };
    let error = |wire: &[u8]| parse(wire, limits, || 100).1;
    assert_eq!(error(b"*11\r\n"), Some(Malformed("unauthenticated multibulk length")));
    assert_eq!(error(b"*1\r\n$16385\r\n"), Some(Malformed("unauthenticated bulk length")));
    assert_eq!(Parser::default().feed(b"AUTH x\r\n*11\r\n", &limits), Ok(&b"*11\r\n"[..]));
}
