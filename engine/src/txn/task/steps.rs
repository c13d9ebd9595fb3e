//! How a task reaches the store.

use std::pin::Pin;
use std::sync::Arc;

use super::Name;
use super::hold::Hold;
use crate::error::{Error, Result};
use crate::keyspace::{Handle, Kind, Space};
use crate::tuning::task::{BUFFERS, RUNNING_MAX};
use crate::txn::Store;
use crate::txn::overflow::Overflow;

pub(crate) type StepFuture<'a> = Pin<Box<dyn Future<Output = Result<()>> + Send + 'a>>;

/// Runs steps: within one transaction, or each as a transaction.
pub(crate) trait Driver: Send {
    fn run<'a>(
        &'a mut self,
        step: &'a mut (dyn FnMut(&mut Store) -> Result<()> + Send),
    ) -> StepFuture<'a>;
}

impl Driver for Store<'_> {
    fn run<'a>(
        &'a mut self,
        step: &'a mut (dyn FnMut(&mut Store) -> Result<()> + Send),
    ) -> StepFuture<'a> {
        Box::pin(std::future::ready(self.run_step(step)))
    }
}

/// Runs the steps of one task. A step may be undone and run again, so it must do nothing but use
/// the store and return what it has found.
pub(crate) struct Steps<'a> {
    driver: &'a mut dyn Driver,
    /// Off the lock only.
    hold: Option<Arc<Hold>>,
    /// The key that is being edited off the lock, and its copy.
    edited: Option<(Name, Name)>,
    wanted_to_edit: bool,
    allotment: Allotment,
}

/// The memory that a task gets.
#[derive(Clone, Copy)]
pub(super) struct Allotment {
    buffer_bytes: usize,
    name_bytes_max: usize,
}

impl<'a> Steps<'a> {
    pub(super) fn within(store: &'a mut Store) -> Self {
        let allotment = store.allotment();
        Self { driver: store, hold: None, edited: None, wanted_to_edit: false, allotment }
    }

    pub(super) fn detached(
        driver: &'a mut dyn Driver,
        hold: Arc<Hold>,
        allotment: Allotment,
    ) -> Self {
        Self { driver, hold: Some(hold), edited: None, wanted_to_edit: false, allotment }
    }

    pub(super) fn into_edits(self) -> (bool, Option<(Name, Name)>) {
        (self.wanted_to_edit, self.edited)
    }

    /// How much each of the task's few buffers may hold between steps.
    pub fn buffer_bytes(&self) -> usize {
        self.allotment.buffer_bytes
    }

    /// The size of the largest item of which it may keep several copies.
    pub fn name_bytes_max(&self) -> usize {
        self.allotment.name_bytes_max
    }

    pub async fn run<T: Send>(
        &mut self,
        mut step: impl FnMut(&mut Store) -> Result<T> + Send,
    ) -> Result<T> {
        let (mut outcome, hold) = (None, self.hold.as_ref());
        let mut checked = |store: &mut Store| {
            // The transaction that waits has the only other reference, until it is abandoned.
            if hold.is_some_and(|hold| hold.is_broken() || Arc::strong_count(hold) == 1) {
                return Err(Error::invalid("the task is no longer wanted"));
            }
            // A step off the lock is short, and waits for the background work instead of doing it.
            if hold.is_some() {
                store.overflow = Overflow::new(store.state, None);
            }
            outcome = Some(step(store)?);
            Ok(())
        };
        self.driver.run(&mut checked).await?;
        Ok(outcome.expect("the step has run"))
    }

    /// A step that reads a key, with any edits so far, or that changes one of the scratch space.
    pub async fn with<T: Send>(
        &mut self,
        name: &Name,
        mut step: impl FnMut(&mut Store, Handle) -> Result<T> + Send,
    ) -> Result<T> {
        let copy = self.edited.as_ref().filter(|(original, _)| original == name);
        let copy = copy.map(|(_, copy)| copy.clone());
        let name = copy.as_ref().unwrap_or(name);
        self.run(|store| store.named(name).and_then(|handle| step(store, handle))).await
    }

    /// A step that changes a key. It must not remove it.
    pub async fn edit<T: Send>(
        &mut self,
        name: &Name,
        step: impl FnMut(&mut Store, Handle) -> Result<T> + Send,
    ) -> Result<T> {
        if self.hold.is_some() && name.space != Space::SCRATCH && self.edited.is_none() {
            self.wanted_to_edit = true;
            self.edited = Some((name.clone(), self.copy(name).await?));
        }
        self.with(name, step).await
    }

    /// Makes an empty key in the scratch space. If the task leaves it there, it is swept.
    pub async fn create(&mut self, kind: Kind) -> Result<Name> {
        self.make(|store, key| Ok(store.create(Space::SCRATCH, key, kind))).await
    }

    /// Copies a key to the scratch space, which takes no time or space.
    pub async fn copy(&mut self, name: &Name) -> Result<Name> {
        self.make(|store, key| {
            let original = store.named(name)?;
            Ok(store.copy_object(original, Space::SCRATCH, key))
        })
        .await
    }

    async fn make(
        &mut self,
        make: impl Fn(&mut Store, &[u8]) -> Result<Handle> + Sync,
    ) -> Result<Name> {
        let hold = self.hold.as_ref().map(Arc::downgrade);
        self.run(|store| {
            // An earlier run of the engine may have left some names in use.
            let key = loop {
                let key = store.next_serial().to_le_bytes();
                if store.peek(Space::SCRATCH, &key)?.is_none() {
                    break key;
                }
            };
            store.state.holds.is_swept = false;
            let name = make(store, &key).map(|handle| store.name(handle))?;
            hold.iter().filter_map(|hold| hold.upgrade()).for_each(|hold| hold.adopt(&name));
            Ok(name)
        })
        .await
    }
}

impl Store<'_> {
    /// The tasks that run at one time share what is set aside for their buffers.
    pub(super) fn allotment(&self) -> Allotment {
        let running = self.state.holds.len().clamp(1, RUNNING_MAX);
        Allotment {
            buffer_bytes: BUFFERS.of(self.state.options.memory_bytes as usize) / running,
            name_bytes_max: self.name_bytes_max(),
        }
    }
}
