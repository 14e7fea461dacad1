//! What Envoy gives a policy and reads of its decision, for the warnings about a policy's mistakes.
