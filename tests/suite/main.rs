//! Every black-box test, in one binary because each binary costs a link. Run by `tests/run`.

mod harness;
