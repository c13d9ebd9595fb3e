//! Lists queues and their jobs.

use forebay_engine::{JobCursor, JobQuery, JobState, ListedJob, Step, glob};

use super::options::{number_of, state, unknown, value_of};
use crate::command::prelude::*;

/// What `COUNT` is unless it is given: the keys that QLIST looks at, and the jobs that QJOBS returns.
const KEYS_PER_PAGE: u64 = 1000;
const JOBS_PER_PAGE: u64 = 100;
/// QLIST opens each queue that it finds, so it looks at no more keys than this, whatever `COUNT` is.
const KEYS_PER_PAGE_MAX: u64 = 4096;

const BAD_CURSOR: Failure = Failure::line("ERR CURSOR must be 0 or come from an earlier reply");

pub(super) fn qlist(cx: &mut Context, args: Args) -> Outcome {
    let (mut options, mut pattern, mut cursor, mut count) =
        (args.options(1), None, 0, KEYS_PER_PAGE);
    while let Some(word) = options.keyword() {
        match &*word {
            b"match" => pattern = Some(args.at(value_of(&mut options, "MATCH")?)),
            b"cursor" => {
                cursor = args.cursor(value_of(&mut options, "CURSOR")?).or(Err(BAD_CURSOR))?
            }
            b"count" => count = number_of(args, &mut options, "COUNT", 1..=u64::MAX)?,
            _ => return Err(unknown(&options)),
        }
    }
    let filter = &|name: &[u8]| pattern.is_none_or(|pattern| glob::matches(pattern, name));
    let page =
        cx.txn.queue_names(cx.db, Step { cursor, count: count.min(KEYS_PER_PAGE_MAX), filter })?;
    Ok(Reply::array([page.cursor.to_string().into(), Reply::array(page.items)]))
}

pub(super) fn qjobs(cx: &mut Context, args: Args) -> Outcome {
    let (state, mut options, mut cursor) = (state(args, 2)?, args.options(3), JobCursor::default());
    let (mut count, mut group, mut has_elements) = (JOBS_PER_PAGE, None, true);
    while let Some(word) = options.keyword() {
        match &*word {
            b"cursor" => {
                cursor = JobCursor::parse(args.at(value_of(&mut options, "CURSOR")?))
                    .ok_or(BAD_CURSOR)?
            }
            b"count" => count = number_of(args, &mut options, "COUNT", 1..=u64::MAX)?,
            b"group" => group = Some(args.at(value_of(&mut options, "GROUP")?)),
            b"noelements" => has_elements = false,
            _ => return Err(unknown(&options)),
        }
    }
    let query = JobQuery { state, cursor: &cursor, count, group, has_elements };
    let (next, jobs) = cx.txn.queue_jobs::<Payload>(cx.db, &args[1], query)?;
    Ok(Reply::array([next.to_string().into(), Reply::each(jobs, move |job| describe(state, job))]))
}

fn describe(state: JobState, ListedJob { id, record, element }: ListedJob<Payload>) -> Reply {
    let held = record.held;
    let time = match state {
        JobState::Parked => Some("parked-ms"),
        _ => (held.due_ms > 0).then_some("due-ms"),
    };
    let fields = [
        id.map(|id| ("id", id.to_string().into())),
        element.map(|element| ("element", element.into())),
        Some(("attempt", Reply::Integer(held.attempts.into()))),
        Some(("pushed-ms", held.pushed_ms.into())),
        time.map(|name| (name, held.due_ms.into())),
    ];
    let notes = record.notes.iter().map(|(note, text)| (note.name(), Reply::copied(text)));
    Reply::map(fields.into_iter().flatten().chain(notes))
}
