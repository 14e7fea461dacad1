//! Flags for the controller, and for what it and the lock know of the installation.

use std::num::NonZero;

use clap::{Args, value_parser};

use crate::controller::ControllerSettings;
use crate::mesh::Installation;

#[derive(Args)]
#[command(next_help_heading = "Controller")]
pub struct ControllerArgs {
    /// Keep the baseline and the mode in each labelled namespace, and have edits delivered at once
    #[arg(long)]
    controller: bool,
    /// The most writes that this replica makes in a second
    #[arg(long, value_name = "COUNT", default_value_t = 200, value_parser = value_parser!(u32).range(1..=1000))]
    controller_writes_per_second: u32,
    /// What the chart has installed, as it writes it: Istio's wiring, the gateways, and ports that may be uncaptured
    #[arg(long, value_name = "JSON", value_parser = |text: &str| serde_json::from_str::<Installation>(text))]
    installation: Option<Installation>,
}

impl ControllerArgs {
    pub fn installation(&self, baseline: Option<&str>) -> Installation {
        Installation { baseline: baseline.map(String::from), ..self.installation.clone().unwrap_or_default() }
    }

    pub fn settings(&self, installation: &Installation) -> Option<ControllerSettings> {
        let writes_per_second = NonZero::new(self.controller_writes_per_second).unwrap_or(NonZero::<u32>::MIN);
        self.controller.then(|| ControllerSettings { installation: installation.clone(), writes_per_second })
    }
}
