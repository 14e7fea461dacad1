//! The policy author's commands. They load and evaluate as the server does.

mod check;
mod configmap;
mod eval;
mod loading;
mod output;
mod test;

pub use check::CheckArgs;
pub use configmap::ConfigMapArgs;
pub use eval::EvalArgs;
pub use test::TestArgs;
