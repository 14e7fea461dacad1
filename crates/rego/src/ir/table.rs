//! Lists whose items are named by typed ids.

use std::marker::PhantomData;
use std::ops::{Index, IndexMut};

pub trait Id: Copy {
    fn new(position: usize) -> Self;
    fn position(self) -> usize;
}

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident),*) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(u32);

        impl Id for $name {
            fn new(position: usize) -> Self {
                Self(position as u32)
            }

            fn position(self) -> usize {
                self.0 as usize
            }
        }
    )*};
}

ids! {
    /// A node of the tree of packages and rules.
    NodeId,
    /// All the definitions that share a path.
    RuleId,
    /// A variable of one definition.
    Var,
    /// A value of one lowered definition, assigned in one place.
    Local,
    /// A body that the VM can be asked to run.
    UnitId,
    /// What planning has put in place of some of a body's steps.
    OperationId,
    /// A body that planning has made of some of another's steps.
    HelperId,
    /// A way to ask a set or object rule for only some keys.
    LookupId,
    /// An index that narrows a loop.
    LoopIndexId,
    ProbeId,
    BuiltinId
}

#[derive(Debug, Clone)]
pub struct Table<I, T>(Vec<T>, PhantomData<I>);

impl<I, T> Default for Table<I, T> {
    fn default() -> Self {
        Self(Vec::new(), PhantomData)
    }
}

impl<I: Id, T> Table<I, T> {
    pub fn push(&mut self, item: T) -> I {
        self.0.push(item);
        I::new(self.0.len() - 1)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn at(&self, position: usize) -> Option<&T> {
        self.0.get(position)
    }

    pub fn iter(&self) -> impl Iterator<Item = (I, &T)> {
        self.0.iter().enumerate().map(|(position, item)| (I::new(position), item))
    }

    pub fn items_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.0.iter_mut()
    }

    pub fn map<U>(&self, mut change: impl FnMut(I, &T) -> U) -> Table<I, U> {
        self.iter().map(|(id, item)| change(id, item)).collect()
    }
}

impl<I, T> FromIterator<T> for Table<I, T> {
    fn from_iter<S: IntoIterator<Item = T>>(items: S) -> Self {
        Self(items.into_iter().collect(), PhantomData)
    }
}

#[expect(clippy::indexing_slicing, reason = "ids come only from the table that they name")]
impl<I: Id, T> Index<I> for Table<I, T> {
    type Output = T;

    fn index(&self, id: I) -> &T {
        &self.0[id.position()]
    }
}

#[expect(clippy::indexing_slicing, reason = "ids come only from the table that they name")]
impl<I: Id, T> IndexMut<I> for Table<I, T> {
    fn index_mut(&mut self, id: I) -> &mut T {
        &mut self.0[id.position()]
    }
}
