//! How many denials had a line, and how many lines had no reason.

use regogate_runtime::telemetry::{Counter, Metrics};

use super::explaining::Unexplained;

pub struct DenialCounters {
    pub logged: Counter,
    pub suppressed: Counter,
    unexplained: [Counter; 4],
}

impl DenialCounters {
    pub fn register(metrics: &mut Metrics) -> Self {
        let help = "Denials that had a line in the log, and those that its rate left out.";
        let [logged, suppressed] = metrics.counters("regogate_denial_lines", help, "outcome", ["logged", "suppressed"]);
        let help = "Lines of denials that name no rule.";
        let reasons = ["cpu", "memory", "policy_replaced", "failed"];
        Self {
            logged,
            suppressed,
            unexplained: metrics.counters("regogate_denials_unexplained", help, "reason", reasons),
        }
    }

    pub fn add_unexplained(&self, why: Unexplained) {
        let [cpu, memory, replaced, failed] = &self.unexplained;
        let counter = match why {
            Unexplained::Cpu => cpu,
            Unexplained::Memory => memory,
            Unexplained::Replaced => replaced,
            Unexplained::Failed => failed,
        };
        counter.inc();
    }
}
