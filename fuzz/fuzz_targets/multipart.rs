//! Multipart bodies. The input is a `content-type`, a NUL and the body.

#![no_main]

use std::sync::LazyLock;

use libfuzzer_sys::fuzz_target;
use regogate::internals::{InputBuilder, InputOptions};
use regogate_fuzz::parts::split;
use regogate_fuzz::requests::{at, builder, encode};

static WHOLE: LazyLock<InputBuilder> = LazyLock::new(|| builder(&["parsed_body"], InputOptions::default()));
static PART: LazyLock<InputBuilder> = LazyLock::new(|| builder(&["parsed_body.a"], InputOptions::default()));

fuzz_target!(|input: &[u8]| {
    let [content_type, body] = split(input);
    let request = encode(b"/", content_type, body);
    let field = |builder: &InputBuilder| builder.build(&request).map(|input| at(&input, "parsed_body.a").clone());
    assert_eq!(field(&PART), field(&WHOLE), "what a policy reads changes what it sees");
});
