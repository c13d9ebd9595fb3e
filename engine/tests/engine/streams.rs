//! Taking a stream apart and putting it together again.

use forebay_engine::{
    Db, Engine, Error, Fields, NewId, Options, References, Release, Stream, StreamError, StreamId,
    StreamPiece,
};

fn id(ms: u64) -> StreamId {
    StreamId { ms, seq: 0 }
}

fn with_stream<T>(
    engine: &Engine,
    key: &str,
    mut work: impl FnMut(&mut Stream) -> Result<T, StreamError>,
) -> Result<T, StreamError> {
    engine.lock().run(&mut Default::default(), |txn| {
        txn.never_retry();
        work(&mut txn.stream_or_create(Db::default(), key.as_bytes())?)
    })
}

fn populate(stream: &mut Stream) -> Result<(), StreamError> {
    let fields = Fields::new([&b"task"[..], &[7; 2000]]);
    for ms in 1..=400 {
        stream.add(NewId::Exactly(id(ms)), &fields)?;
    }
    stream.add_once(b"producer", b"name", &fields)?;
    stream.create_group(b"unused", id(9), None)?;
    stream.create_group(b"crew", StreamId::ZERO, None)?;
    let mut group = stream.group(b"crew")?.unwrap();
    group.read_new(b"bob", 200, true)?;
    group.read_new(b"ann", 150, true)?;
    group.create_consumer(b"cy")?;
    group.acknowledge([id(3), id(300)])?;
    group.release([id(250), id(5)], Release::Fatal, false)?;
    stream.delete(id(8), References::Keep)?;
    Ok(())
}

fn pieces(engine: &Engine, key: &str) -> Vec<String> {
    let mut pieces = Vec::new();
    let mut note = |piece: StreamPiece| {
        pieces.push(format!("{piece:?}"));
        Ok(())
    };
    with_stream(engine, key, |stream| stream.export(&mut note)).unwrap();
    pieces
}

/// After this a group knows the order of its released entries.
fn start_claiming(engine: &Engine) {
    let claim = |stream: &mut Stream| Ok(stream.group(b"crew")?.unwrap().next_idle_ms(0)?);
    with_stream(engine, "s", claim).unwrap();
}

#[test]
fn a_restored_stream_has_the_pieces_of_the_original() {
    round_trip(|_| ());
}

#[test]
fn released_entries_keep_their_order_in_a_group_that_claims() {
    round_trip(start_claiming);
}

fn round_trip(prepare: fn(&Engine)) {
    let directories = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let [source, target] = directories
        .each_ref()
        .map(|directory| Engine::open(directory, Options::default()).unwrap());
    with_stream(&source, "s", populate).unwrap();
    prepare(&source);
    let restore = |piece: StreamPiece| with_stream(&target, "s", |it| Ok(it.restore(piece)?));
    with_stream(&source, "s", |stream| stream.export(restore)).unwrap();
    prepare(&target);

    let original = pieces(&source, "s");
    assert_eq!(pieces(&target, "s"), original);
    let count = |kind| original.iter().filter(|it| it.starts_with(kind)).count();
    let kinds = ["Entry", "Pending", "Consumer", "Owned", "Released", "Produced"];
    assert_eq!(kinds.map(count), [400, 348, 3, 346, 2, 1]);
}

#[test]
fn pieces_that_contradict_the_stream_are_refused() {
    let directory = tempfile::tempdir().unwrap();
    let engine = Engine::open(&directory, Options::default()).unwrap();
    with_stream(&engine, "s", populate).unwrap();
    let owned = |group, ms| StreamPiece::Owned { group, consumer: b"cy", id: id(ms) };
    for piece in [
        StreamPiece::Entry(id(1), &Fields::new([&b"a"[..], b"b"])),
        StreamPiece::Entry(StreamId::MAX, &Fields::new([&b"a"[..]])),
        owned(b"missing", 1),
        owned(b"crew", 1),
        owned(b"crew", 399),
    ] {
        let outcome = with_stream(&engine, "s", |stream| Ok(stream.restore(piece)?));
        let is_refused = matches!(outcome, Err(StreamError::Engine(Error::Invalid(_))));
        assert!(is_refused, "{piece:?}");
    }
}
