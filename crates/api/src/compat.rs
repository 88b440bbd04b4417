//! Released paths that Berth itself no longer uses.

use berth_core::{Relation, Role};

use crate::Resource;
use crate::kinds::{capi, cni};

pub mod released {
    pub use crate::crds::{block, pools};
    pub use crate::kinds::capi::{WorkloadCluster, ipam as claim};

    pub use crate::kinds::kubemacpool::{KubeMacPool, Mode, namespace};
    pub use crate::kinds::pod::volume;

    pub mod follower {
        pub use crate::kinds::capi::linked_machine::{Fields, LinkedMachine as Follower};
    }

    pub mod network {
        pub use crate::kinds::cni::definition::{Undeliverable as Obstacle, check};
    }

    pub mod adapter {
        pub use crate::kinds::capi::MACHINE;
        pub use crate::kinds::cloudstack::MACHINE as CLOUD_STACK;
        pub use crate::kinds::kubevirt::{VM, VMI, launcher};
        pub use crate::kinds::pod::{POD, STATEFUL_SET};
        pub use crate::kinds::{ADAPTERS, Adapter, Parsed as Seen, Review, find, resource_of};

        pub mod report {
            pub use crate::kinds::kubevirt::report::{VmAddresses as Shown, patch, read};
        }
    }
}

pub mod names {
    pub use crate::kinds::capi::{CLUSTER_NAME, CONTROL_PLANE, MACHINE_POOL, PAUSED, REMEDIATE, VM_CREATE_FAILED};
    pub use crate::kinds::cni::{CALICO, KUBE_OVN, MULTUS, MULTUS_DEFAULT, MULTUS_STATUS};
    pub use crate::kinds::kubemacpool::{
        FINALIZER as KUBEMACPOOL_FINALIZER, PODS as KUBEMACPOOL_PODS, VMS as KUBEMACPOOL_VMS,
    };
    pub use crate::kinds::kubevirt::LAUNCHER;
}

impl Resource {
    pub const NETWORK: Self = cni::NETWORK;
    pub const CLUSTER: Self = capi::CLUSTER;
    pub const CLAIM: Self = capi::CLAIM;
    pub const IP_ADDRESS: Self = capi::IP_ADDRESS.resource;
}

impl crate::kinds::Adapter {
    /// States the object's relation as its role too.
    pub fn sight(&self, json: &str) -> serde_json::Result<crate::kinds::Parsed> {
        let mut parsed = self.parse(json)?;
        if let Some(observed) = &mut parsed.sighting {
            match observed.relation.as_deref() {
                Some(Relation::CountsAs { name, .. }) => observed.role = Role::Launcher(name.clone()),
                Some(Relation::KeepsFor(ordinals)) => observed.role = Role::Set(ordinals.clone()),
                _ => {}
            }
        }
        Ok(parsed)
    }
}
