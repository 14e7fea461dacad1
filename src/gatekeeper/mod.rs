//! Gatekeeper's templates, constraints and suites.
