//! CloudStackMachines and NeonVMs.

use crate::harness::*;

fn tenant_net_pool(name: &str, range: &str, more: Value) -> Value {
    ip_pool(name, range, merge(json!({"networks": ["*/tenant-net"]}), more))
}

fn single() -> Value {
    tenant_net_pool("any", "192.0.2.2", json!({"prefix": 24}))
}

fn networks() -> Value {
    json!([{"name": "Tenant Net"}, {"name": "other", "ip": "172.16.0.9"}, {"name": "dhcp"}])
}

#[test]
fn a_cloudstack_machine_holds_an_ipv4_address_of_a_pool_without_a_domain_until_it_is_deleted() -> Result<()> {
    with_berth(async |bed| {
        let zoned = tenant_net_pool("zoned", "10.0.0.0/24", json!({"domain": "zone-a", "priority": 9}));
        bed.add_pools([single(), tenant_net_pool("six", "2001:db8::/64", json!({})), zoned]).await?;
        let reply = bed.api.try_create(&cloud_stack("web", networks())).await?;
        assert_eq!(reply.warnings, [""; 0]);
        let (machine, bare) = (reply.object()?, networks());
        assert_eq!(machine["spec"]["networks"], json!([{"name": "Tenant Net", "ip": "192.0.2.2"}, bare[1], bare[2]]));
        bed.api.try_create(&cloud_stack("next", bare)).await?.refused(403, r#"IpPool "any" is full"#)?;
        bed.await_bound(&["192.0.2.2"]).await?;
        audit(bed).await?;
        bed.api.delete(&machine).await?;
        bed.await_empty().await
    })
}

#[test]
fn a_cloudstack_machine_gets_back_an_address_that_an_update_omits() -> Result<()> {
    with_berth(async |bed| {
        bed.add_pool(&single()).await?;
        let machine = bed.api.create(&cloud_stack("web", networks())).await?;
        assert_eq!(machine["spec"]["networks"][0]["ip"], "192.0.2.2");
        assert_eq!(bed.api.patch(&machine, &json!({"spec": {"networks": networks()}})).await?["spec"], machine["spec"]);
        Ok(())
    })
}

#[test]
fn a_neonvms_address_is_given_to_nobody_else_until_it_is_deleted() -> Result<()> {
    with_berth(async |bed| {
        let neon = neon_vm("web");
        let neon = bed.api.set_status(&bed.api.create(&neon).await?, json!({"extraNetIP": "192.0.2.2"})).await?;
        bed.add_pool(&single()).await?;
        bed.api.try_create(&cloud_stack("next", networks())).await?.refused(403, r#"IpPool "any" is full"#)?;
        let asking = cloud_stack("next", json!([{"name": "Tenant Net", "ip": "192.0.2.2"}]));
        bed.api.try_create(&asking).await?.refused(403, r#"is held by NeonVM "web""#)?;
        bed.await_bound(&["192.0.2.2"]).await?;
        audit(bed).await?;
        bed.api.delete(&neon).await?;
        bed.await_empty().await
    })
}
