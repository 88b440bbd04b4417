//! What a namespace's labels ask of Berth, KubeMacPool's labels included.

use std::str::FromStr;

use berth_core::{Allocate, Kind, Labels, MacPolicy, Namespace};

use super::{PODS, VMS};
use crate::kinds::pod::POD;
use crate::names;

/// How KubeMacPool treats a namespace without its label.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    OptIn,
    OptOut,
}

impl FromStr for Mode {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "opt-in" => Ok(Self::OptIn),
            "opt-out" => Ok(Self::OptOut),
            _ => Err("expected opt-in or opt-out"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KubeMacPool {
    pub vms: Mode,
    pub pods: Mode,
}

impl Default for KubeMacPool {
    fn default() -> Self {
        Self { vms: Mode::OptOut, pods: Mode::OptIn }
    }
}

/// A namespace as it bears on workloads of one kind.
pub fn namespace(labels: Labels, kind: &Kind, modes: KubeMacPool) -> Namespace {
    let allocate = match labels.get(names::ALLOCATE) {
        Some("disabled") => Allocate::Disabled,
        Some("required") => Allocate::Required,
        _ => Allocate::Enabled,
    };
    let early = ["runlevel", "openshift.io/run-level"].iter().any(|key| matches!(labels.get(key), Some("0" | "1")));
    let macs = if *kind == POD.holder {
        match (labels.get(PODS), modes.pods) {
            _ if labels.get(names::POD_MACS) == Some("allocate") => MacPolicy::Asks,
            (Some("ignore"), _) => MacPolicy::Never,
            (Some("allocate"), _) | (_, Mode::OptOut) if !early => MacPolicy::Asks,
            _ => MacPolicy::Neutral,
        }
    } else {
        match (labels.get(VMS), modes.vms) {
            (Some("ignore"), _) => MacPolicy::Never,
            (Some("allocate"), _) | (_, Mode::OptOut) if !early => MacPolicy::Neutral,
            _ => MacPolicy::Never,
        }
    };
    Namespace { labels, allocate, macs }
}

#[cfg(test)]
mod tests {
    use berth_core::MacPolicy::{Asks, Neutral, Never};

    use super::Mode::{OptIn, OptOut};
    use super::*;

    #[test]
    fn kubemacpools_labels_keep_their_meaning_in_both_modes() {
        let (vms, pods) = ("mutatevirtualmachines.kubemacpool.io", "mutatepods.kubemacpool.io");
        for (kind, mode, label, expected) in [
            (Kind::VM, OptOut, ("team", "a"), Neutral),
            (Kind::VM, OptOut, (vms, "ignore"), Never),
            (Kind::VM, OptOut, ("runlevel", "0"), Never),
            (Kind::VM, OptIn, ("team", "a"), Never),
            (Kind::VM, OptIn, (vms, "allocate"), Neutral),
            (Kind::POD, OptIn, ("team", "a"), Neutral),
            (Kind::POD, OptIn, (pods, "allocate"), Asks),
            (Kind::POD, OptIn, (names::POD_MACS, "allocate"), Asks),
            (Kind::POD, OptOut, ("team", "a"), Asks),
            (Kind::POD, OptOut, (pods, "ignore"), Never),
            (Kind::POD, OptOut, ("openshift.io/run-level", "1"), Neutral),
        ] {
            let modes = KubeMacPool { vms: mode, pods: mode };
            assert_eq!(
                namespace([label].into_iter().collect(), &kind, modes).macs,
                expected,
                "{kind} {mode:?} {label:?}"
            );
        }
    }
}
