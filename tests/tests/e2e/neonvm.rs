//! NeonVM's VMs. The test makes the writes of NeonVM's controller.

use crate::harness::*;

const POOL: &str = "berth.dev/ip-pool";

fn overlay(range: &str, more: Value) -> Value {
    pool("IpPool", "overlay", merge(json!({"ranges": [range], "prefix": 16, "delivery": "NeonVm"}), more))
}

fn naming(name: &str, pool: &str) -> Value {
    annotated(neon_vm(name), POOL, pool)
}

/// The write in which the controller sets an address from its own pool.
async fn acquire(bed: &Testbed, vm: &Value) -> Result<Reply> {
    let status = json!({"phase": "Pending", "extraNetIP": "10.100.128.7", "extraNetMask": "255.255.128.0"});
    let path = format!("/apis/vm.neon.tech/v1/namespaces/default/virtualmachines/{}/status", name_of(vm));
    let settled = async || {
        let reply = bed.api.call("PUT", &path, Some(&merge(vm.clone(), json!({"status": status})))).await?;
        Some(reply).filter(|reply| reply.code != 429).context("the pool is not Ready")
    };
    eventually("the write is answered", settled).await
}

fn address(vm: &Value) -> [&str; 2] {
    ["extraNetIP", "extraNetMask"].map(|field| vm["status"][field].as_str().unwrap_or_default())
}

#[test]
fn a_vm_that_names_the_pool_gets_its_address_once_and_later_writes_need_no_webhook() -> Result<()> {
    with_berth(async |bed| {
        bed.add_pool(&overlay("10.100.0.9", json!({}))).await?;
        let created = bed.api.try_create(&naming("db", "overlay")).await?;
        assert_eq!((&created.warnings, bed.lines().await?.len()), (&Vec::new(), 0));
        let db = acquire(bed, &created.object()?).await?.object()?;
        assert_eq!(address(&db), ["10.100.0.9", "255.255.0.0"]);
        bed.await_addresses(&["default 10.100.0.9 db extraNet"]).await?;
        audit(bed).await?;

        bed.kill_all("webhook");
        assert_eq!(address(&bed.api.set_status(&db, json!({"phase": "Running"})).await?), address(&db));
        let plain = acquire(bed, &bed.api.create(&neon_vm("plain")).await?).await?.object()?;
        assert_eq!(address(&plain), ["10.100.128.7", "255.255.128.0"]);
        let waiting = bed.api.create(&naming("waiting", "overlay")).await?;
        acquire(bed, &waiting).await?.refused(500, "neonvm-status.berth.dev")?;

        let deleted = Instant::now();
        bed.api.delete(&db).await?;
        bed.await_empty().await?;
        assert!(deleted.elapsed() >= HOLD, "its runner pod may still have had the address");
        Ok(())
    })
}

#[test]
fn an_address_whose_write_is_lost_is_given_again_or_rolled_back() -> Result<()> {
    with_berth(async |bed| {
        let second = merge(overlay("10.100.0.9", json!({})), json!({"metadata": {"name": "lost"}}));
        bed.add_pools([overlay("10.100.0.8", json!({})), second]).await?;
        let gated = [("db", "overlay"), ("lost", "lost")].map(|(name, pool)| labelled(naming(name, pool), "gate", ""));
        let (vms, gate) = (create_all(bed, gated).await?, bed.gate().await?);
        let rule = json!({"apiGroups": ["vm.neon.tech"], "apiVersions": ["*"], "resources": ["*/status"], "operations": ["*"]});
        let config = bed.api.get("validators", "", "gate").await?;
        bed.api.patch(&config, &json!([{"op": "replace", "path": "/webhooks/0/rules", "value": [rule]}])).await?;
        await_dry_run(bed, &labelled(plain_pod("probe"), "gate", ""), "the gate has moved", |_| true).await?;
        let write = async |vm, is_stored| {
            let decide = async {
                let (held, allow) = gate.next().await?;
                let lines = bed.lines().await?;
                assert!(
                    lines.iter().any(|line| line.value == address(&held)[0] && line.state == "pending"),
                    "{lines:?}"
                );
                Ok(allow.send(is_stored))
            };
            tokio::try_join!(acquire(bed, vm), decide).map(|(reply, _)| reply)
        };
        for vm in &vms {
            write(vm, false).await?.refused(400, "the gate says no")?;
        }
        assert_eq!(address(&write(&vms[0], true).await?.object()?)[0], "10.100.0.8");
        bed.await_bound(&["10.100.0.8"]).await
    })
}

#[test]
fn neither_a_runner_nor_a_migrations_target_gets_an_address() -> Result<()> {
    with_berth(async |bed| {
        bed.api.create(&object("networks", "blue", json!({"config": r#"{"type": "bridge"}"#}))?).await?;
        let for_pods = ip_pool("pods", "10.100.1.0/24", json!({}));
        let [pool, _] = bed.add_pools([overlay("10.100.0.9", json!({})), for_pods]).await?;
        let db = acquire(bed, &bed.api.create(&naming("db", "overlay,pods")).await?).await?.object()?;
        assert_eq!(ips_of(&bed.api.dry_run(&pod("ordinary", "blue@net1")).await?.object()?).len(), 1);
        // A runner must start again although the pool has gone.
        bed.api.delete(&pool).await?;
        let migration = merge(db.clone(), json!({"kind": "VirtualMachineMigration"}));
        for (owner, named) in [(&db, "overlay,pods"), (&migration, "overlay,pods"), (&db, "")] {
            let runner = owned_by(owner, annotated(pod("db-", "blue@net1"), POOL, named));
            let runner = bed.api.try_create(&runner).await?;
            assert_eq!(runner.warnings, [""; 0]);
            assert_eq!(runner.object()?["metadata"]["annotations"][MULTUS], "blue@net1");
        }
        bed.await_bound(&["10.100.0.9"]).await
    })
}

#[test]
fn a_vm_that_gets_no_address_of_berths_is_told_why() -> Result<()> {
    with_berth(async |bed| {
        bed.add_pools([overlay("10.100.0.9", json!({})), blue_pool()]).await?;
        let first = acquire(bed, &bed.api.create(&naming("first", "overlay")).await?).await?.object()?;
        for (name, pool, words) in [("full", "overlay", "is full"), ("typo", "overlai", "does not exist")] {
            let vm = bed.api.try_create(&naming(name, pool)).await?.warned(words)?;
            acquire(bed, &vm).await?.refused(403, words)?;
            await_saying(bed, "Refused", name, words).await?;
        }
        let other = bed.api.try_create(&naming("other", "blue")).await?.warned("its delivery is not NeonVm")?;
        assert_eq!(address(&acquire(bed, &other).await?.object()?)[0], "10.100.128.7");
        await_saying(bed, "AdmissionWarning", "other", "NeonVM's own address stays").await?;

        let off = merge(naming("off", "overlay"), json!({"spec": {"extraNetwork": {"enable": false}}}));
        bed.api.try_create(&off).await?.warned("spec.extraNetwork.enable is not true")?;
        bed.api.try_patch(&first, &annotated(json!({}), POOL, "blue")).await?.warned("does not replace 10.100.0.9")?;
        bed.api.dry_run(&annotated(pod("web", "blue"), POOL, "overlay")).await?.warned("serves only NeonVM's VMs")?;
        bed.await_bound(&["10.100.0.9", "10.100.128.7"]).await
    })
}

#[test]
fn a_mask_that_cuts_the_guest_off_from_the_overlay_is_warned_of() -> Result<()> {
    with_berth(async |bed| {
        bed.add_pool(&overlay("10.100.200.0/24", json!({"prefix": null}))).await?;
        let db = acquire(bed, &bed.api.create(&naming("db", "overlay")).await?).await?.object()?;
        assert_eq!(address(&db)[1], "255.255.255.0");
        await_saying(bed, "AdmissionWarning", "db", "set the pool's spec.prefix to 17").await
    })
}

#[test]
fn a_pool_for_neonvm_refuses_what_the_status_cannot_carry() -> Result<()> {
    with_berth(async |bed| {
        for (more, words) in [
            (json!({"ranges": ["fd00::/64"], "prefix": 64}), "the ranges must be IPv4"),
            (json!({"networks": ["*/blue"]}), "networks and defaultRoute do not apply"),
            (json!({"domain": "zone-a"}), "domain does not apply"),
            (json!({"mtu": 1400}), "do not apply"),
        ] {
            bed.api.dry_run(&overlay("10.100.0.0/24", more)).await?.refused(400, words)?;
        }
        Ok(())
    })
}
