//! The task that drives one connection to `sentinel-port`.

use std::future::poll_fn;
use std::io;

use super::Router;
use crate::net::transport::Transport;
use crate::resp::{Failure, Parser, Protocol};
use crate::sentinel::Session;
use crate::tuning;

pub(in crate::net) async fn serve_sentinel(router: &Router, id: u64, mut transport: Transport) {
    let mut session = Session::new(router.shared.clone(), router.group.clone(), id);
    tokio::select! {
        _ = converse(router, &mut session, &mut transport) => {}
        () = router.stopped() => {}
    }
}

async fn converse(
    router: &Router,
    session: &mut Session,
    transport: &mut Transport,
) -> io::Result<()> {
    // Most commands need no password, so all keep to the limits of a client that has given none.
    let limits = router.shared.config().limits(false, u64::MAX);
    let (mut parser, mut input) = (Parser::default(), Vec::new());
    while !session.is_closing {
        match parser.feed(&input, &limits).map(<[u8]>::len) {
            Ok(rest) => drop(input.drain(..input.len() - rest)),
            Err(error) => {
                session.output.push(Failure::err(error).into(), Protocol::Resp2);
                session.is_closing = true;
            }
        }
        let requests = parser.take_requests();
        for args in requests.iter() {
            session.run(args).await;
        }
        if requests.is_empty() && !session.is_closing {
            input.reserve(tuning::SENTINEL_READ_BYTES);
            tokio::select! {
                read = poll_fn(|cx| transport.poll_read(cx, &mut input)) => {
                    session.is_closing = read? == 0;
                }
                () = session.announce_change() => {}
            }
        }
        while !session.output.is_empty() {
            let written = poll_fn(|cx| transport.poll_write(cx, &session.output.slices())).await?;
            session.output.advance(written);
        }
        poll_fn(|cx| transport.poll_flush(cx)).await?;
        tokio::task::consume_budget().await;
    }
    Ok(())
}
