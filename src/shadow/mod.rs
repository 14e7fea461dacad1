//! A candidate policy, evaluated beside the live one.
