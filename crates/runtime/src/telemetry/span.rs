//! A call's place in a trace, from the W3C or B3 headers that its caller sent.
//!
//! OpenTelemetry's propagators cannot give these answers. Their span context has no way to say that a B3 caller left
//! the choice of sampling to us, but for a flag that is private to the Zipkin crate. They also allocate on the request
//! path, and parse a `tracestate` that the client chooses and that we never use.

use http::HeaderMap;

/// The ids of one span, and whether it is to be exported.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SpanIds {
    /// Shared by every span of the trace.
    pub trace: u128,
    /// This span's own.
    pub span: u64,
    /// Zero for the root of a trace.
    pub parent: u64,
    /// Whether it is exported.
    pub sampled: bool,
}

#[derive(Debug, PartialEq, Eq)]
struct Parent {
    trace: u128,
    span: u64,
    /// B3 may leave the choice to the callee.
    sampled: Option<bool>,
}

impl SpanIds {
    /// `share` of all traces are sampled, unless the parent is followed and has chosen.
    pub fn child_of(headers: &HeaderMap, share: f64, follows_parent: bool) -> Self {
        let root = || Parent { trace: fastrand::u128(1..), span: 0, sampled: None };
        let parent = Parent::of(headers).unwrap_or_else(root);
        // As OpenTelemetry's samplers do, so that services with the same share keep the same traces.
        let is_in_share = (parent.trace as u64 >> 1) < (share * 2_f64.powi(63)) as u64;
        let sampled = parent.sampled.filter(|_| follows_parent).unwrap_or(is_in_share);
        Self { trace: parent.trace, span: fastrand::u64(1..), parent: parent.span, sampled }
    }
}

impl Parent {
    fn of(headers: &HeaderMap) -> Option<Self> {
        let header = |name: &str| headers.get(name)?.to_str().ok();
        let w3c = || {
            let mut fields = header("traceparent")?.split('-');
            let version = fields.next()?;
            let trace = fields.next()?;
            let span = fields.next()?;
            let flags = fields.next()?;
            let is_known = hex(version, &[2])? != 0xff && trace.len() == 32;
            Self::new(trace, span, Some(hex(flags, &[2])? & 1 == 1)).filter(|_| is_known)
        };
        let choice = |state: &str| matches!(state, "1" | "d" | "true");
        let single = || {
            let mut fields = header("b3")?.split('-');
            Self::new(fields.next()?, fields.next()?, fields.next().map(choice))
        };
        let several = || {
            let state = header("x-b3-flags").filter(|debug| *debug == "1").or_else(|| header("x-b3-sampled"));
            Self::new(header("x-b3-traceid")?, header("x-b3-spanid")?, state.map(choice))
        };
        w3c().or_else(single).or_else(several)
    }

    fn new(trace: &str, span: &str, sampled: Option<bool>) -> Option<Self> {
        let trace = hex(trace, &[16, 32])?;
        let span = hex(span, &[16])? as u64;
        (trace != 0 && span != 0).then_some(Self { trace, span, sampled })
    }
}

fn hex(digits: &str, lengths: &[usize]) -> Option<u128> {
    u128::from_str_radix(digits, 16).ok().filter(|_| lengths.contains(&digits.len()) && !digits.starts_with('+'))
}

#[cfg(test)]
mod tests {
    use super::*;

    const TRACE: &str = "000000000000000100000000000000ab";
    const SPAN: &str = "00000000000000cd";

    fn headers(pairs: &[(&'static str, &str)]) -> HeaderMap {
        pairs.iter().map(|(name, value)| (http::HeaderName::from_static(name), value.parse().unwrap())).collect()
    }

    #[test]
    fn reads_each_form_of_parent() {
        let parent = |pairs: &[_]| Parent::of(&headers(pairs));
        let known = |sampled| Some(Parent { trace: 1 << 64 | 0xab, span: 0xcd, sampled });
        let [w3c, single, deferred] =
            [format!("00-{TRACE}-{SPAN}-03"), format!("{TRACE}-{SPAN}-0-{SPAN}"), format!("{TRACE}-{SPAN}")];
        assert_eq!(parent(&[("traceparent", &w3c)]), known(Some(true)));
        assert_eq!(parent(&[("traceparent", "junk"), ("b3", &single)]), known(Some(false)));
        assert_eq!(parent(&[("b3", &deferred)]), known(None));
        assert_eq!(parent(&[("x-b3-traceid", TRACE), ("x-b3-spanid", SPAN), ("x-b3-sampled", "1")]), known(Some(true)));
        for bad in [format!("ff-{TRACE}-{SPAN}-01"), format!("00-{:032}-{SPAN}-01", 0), format!("00-{SPAN}-{SPAN}-01")]
        {
            assert_eq!(Parent::of(&headers(&[("traceparent", &bad)])), None, "{bad}");
        }
    }

    #[test]
    fn the_parent_chooses_before_the_share() {
        let unsampled = headers(&[("traceparent", &format!("00-{TRACE}-{SPAN}-00"))]);
        assert_eq!([true, false].map(|follows| SpanIds::child_of(&unsampled, 1.0, follows).sampled), [false, true]);
        assert_eq!([0.0, 1.0].map(|share| SpanIds::child_of(&HeaderMap::new(), share, true).sampled), [false, true]);
    }
}
