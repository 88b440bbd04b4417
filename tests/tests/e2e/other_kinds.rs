//! CloudStackMachines and NeonVMs.

use crate::harness::*;

#[test]
fn a_cloudstack_machine_is_assigned_and_a_neonvm_is_recorded() -> Result<()> {
    on_berth(
        Setup { crds: &["cloudstackmachines", "neonvms", "virtualmachines"], ..Setup::default() },
        json!({}),
        async |bed| {
            let spec = json!({"guest": {"cpus": {"min": 1, "max": 1, "use": 1}, "memorySlots": {"min": 1, "max": 1, "use": 1}}});
            let neon = json!({"apiVersion": "vm.neon.tech/v1", "kind": "VirtualMachine", "metadata": metadata("web"), "spec": spec});
            let neon = bed.api.set_status(&bed.api.create(&neon).await?, json!({"extraNetIP": "192.0.2.1"})).await?;
            let networks = json!({"networks": ["*/tenant-net"]});
            bed.add_pool(&ip_pool("any", "192.0.2.0/30", networks.clone())).await?;
            bed.add_pool(&ip_pool("six", "2001:db8::/64", networks.clone())).await?;
            bed.add_pool(&ip_pool("zoned", "10.0.0.0/24", merge(networks, json!({"domain": "zone-a", "priority": 9}))))
                .await?;

            let bare = json!([{"name": "Tenant Net"}, {"name": "other", "ip": "172.16.0.9"}, {"name": "dhcp"}]);
            let machine = bed.api.try_create(&cloud_stack("web", bare.clone())).await?;
            assert_eq!(machine.warnings, [""; 0]);
            let machine = machine.object()?;
            assert_eq!(
                machine["spec"]["networks"],
                json!([{"name": "Tenant Net", "ip": "192.0.2.2"}, bare[1], bare[2]])
            );
            assert_eq!(bed.api.patch(&machine, &json!({"spec": {"networks": bare}})).await?["spec"], machine["spec"]);
            bed.api.try_create(&cloud_stack("next", bare)).await?.refused(403, r#"IpPool "any" is full"#)?;
            let asking = cloud_stack("next", json!([{"name": "Tenant Net", "ip": "192.0.2.1"}]));
            bed.api.try_create(&asking).await?.refused(403, r#"is held by NeonVM "web""#)?;
            bed.await_bound(&["192.0.2.1", "192.0.2.2"]).await?;
            audit(bed).await?;

            bed.api.delete(&neon).await?;
            bed.await_bound(&["192.0.2.2"]).await?;
            bed.api.delete(&machine).await?;
            bed.await_empty().await
        },
    )
}
