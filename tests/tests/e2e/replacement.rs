//! What Berth does about a workload that has failed in its domain.

use crate::harness::*;

fn granting(right: &str) -> Value {
    json!({"rights": {right: true}})
}

/// A Cluster with three domains, and a Machine that Berth has placed in the first.
async fn placed_in_a(bed: &Testbed, name: &str, make: impl Fn(&Value) -> Value) -> Result<(Value, Value)> {
    let cluster = bed.add_cluster("v1beta2", name, &ZONES[..1]).await?;
    let own = bed.api.create(&make(&cluster)).await?;
    Ok((bed.set_domains(&cluster, &ZONES).await?, own))
}

#[test]
fn a_machine_that_fails_is_replaced_outside_its_domain_also_across_a_restart() -> Result<()> {
    on_berth(with_capi("v1beta2"), granting("replace"), async |bed| {
        bed.add_pool(&machine_pool(json!({"onFailure": "Replace", "provisionTimeout": "2s"}))).await?;
        let cluster = bed.add_cluster("v1beta2", "prod", &ZONES).await?;
        let first = create_all(bed, machines(&cluster, "workers", 6)).await?;
        let (lost, fine): (Vec<_>, Vec<_>) = first.iter().partition(|own| zone_of(own).unwrap() == "zone-a");
        futures::future::try_join_all(fine.iter().map(|own| bed.provision(own))).await?;
        bed.bootstrap(lost[0]).await?;
        await_gone(bed, lost[0]).await?;
        await_saying(bed, "Deleted", name_of(lost[0]), r#"after failing in "zone-a""#).await?;
        let second = bed.api.create(&machine(&cluster, "workers", "second")).await?;
        await_saying(bed, "Placed", "second", r#""zone-a" is cooling down"#).await?;

        bed.leader().await?.process.terminate().await?;
        bed.break_machine(lost[1]).await?;
        bed.start_pods().await?;
        await_gone(bed, lost[1]).await?;
        let third = bed.api.create(&machine(&cluster, "workers", "third")).await?;
        assert_eq!(per_zone(&[second, third], ZONES), [0, 1, 1]);
        await_cooling(bed, &["prod zone-a 1"]).await?;
        bed.await_bound(&values_of(&bed.api.list("machines", "").await?)).await
    })
}

#[test]
fn each_guard_holds_a_replacement_back() -> Result<()> {
    on_berth(with_capi("v1beta2"), json!({}), async |bed| {
        let pool = bed.add_pool(&machine_pool(json!({"onFailure": "Replace", "maxReplacements": 1}))).await?;
        let (cluster, first) = placed_in_a(bed, "prod", |cluster| machine(cluster, "prod", "first")).await?;
        bed.break_machine(&first).await?;
        await_saying(bed, "NotReplaced", "first", "Berth lacks the right").await?;
        bed.release("upgrade", &quick(granting("replace"))).await?;
        await_gone(bed, &first).await?;

        let spent = bed.api.create(&machine(&cluster, "prod", "spent")).await?;
        let (_, typed) =
            placed_in_a(bed, "typed", |cluster| pinned("zone-a", machine(cluster, "typed", "typed"))).await?;
        let (_, lone) = placed_in_a(bed, "lone", |cluster| lone_machine(cluster, "lone")).await?;
        let (_, served) = placed_in_a(bed, "served", |cluster| machine(cluster, "served", "served")).await?;
        let (small, confined) = placed_in_a(bed, "small", |cluster| machine(cluster, "small", "confined")).await?;
        let vendor =
            |cluster: &Value| annotated(machine(cluster, "vendor", "vendor"), "cluster.x-k8s.io/vm-create-failed", "");
        let (_, vendor) = placed_in_a(bed, "vendor", vendor).await?;
        bed.provision(&served).await?;
        bed.set_domains(&small, &ZONES[..1]).await?;
        let guards = [
            (&spent, "has had the 1 replacements"),
            (&typed, "Berth did not place it"),
            (&lone, "no MachineSet owns it"),
            (&served, "it was provisioned"),
            (&confined, "no other domain is eligible"),
            (&vendor, "its provider moves it"),
        ];
        futures::future::try_join_all(guards.iter().map(|(own, _)| bed.break_machine(own))).await?;
        for (own, why) in guards {
            await_saying(bed, "NotReplaced", name_of(own), why).await?;
        }
        assert_eq!(bed.api.list("machines", "").await?.len(), guards.len());

        // The delete names the UID and version that were judged, so a Machine that comes up at that moment stays.
        let policy = |kind: &str, spec: Value| json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": "exact"}, "spec": spec});
        let rule = json!({"apiGroups": ["cluster.x-k8s.io"], "apiVersions": ["*"], "resources": ["machines"], "operations": ["DELETE"]});
        let exact = "request.options.preconditions.uid == oldObject.metadata.uid && request.options.preconditions.resourceVersion == oldObject.metadata.resourceVersion";
        for object in [
            policy(
                "ValidatingAdmissionPolicy",
                json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": exact}]}),
            ),
            policy("ValidatingAdmissionPolicyBinding", json!({"policyName": "exact", "validationActions": ["Deny"]})),
        ] {
            bed.kubectl(&["create", "-f", "-"], &object.to_string()).await?;
        }
        let path = "/apis/cluster.x-k8s.io/v1beta2/namespaces/default/machines/lone?dryRun=All";
        eventually("only exact deletes pass", async || bed.api.call("DELETE", path, None).await?.refused(422, "exact"))
            .await?;
        bed.set_domains(&small, &ZONES).await?;
        bed.edit_pool(&pool, json!({"maxReplacements": 2})).await?;
        await_gone(bed, &confined).await?;
        await_gone(bed, &spent).await?;
        assert_eq!(bed.api.list("machines", "").await?.len(), guards.len() - 2);
        Ok(())
    })
}

#[test]
fn a_total_outage_does_not_become_a_delete_loop() -> Result<()> {
    on_berth(with_capi("v1beta2"), granting("replace"), async |bed| {
        let pool = bed.add_pool(&machine_pool(json!({"onFailure": "Replace", "maxReplacements": 4}))).await?;
        let cluster = bed.add_cluster("v1beta2", "prod", &ZONES).await?;
        // The MachineSet keeps two Machines, and the provider fails every one.
        let (created, forgiving) = (std::cell::Cell::new(0), std::cell::Cell::new(false));
        let play = async || {
            if forgiving.get() {
                bed.api.set_status(&pool, json!({"cooling": null})).await?;
            }
            for _ in bed.api.list("machines", "").await?.len()..2 {
                bed.break_machine(&bed.api.create(&machine(&cluster, "workers", "workers-")).await?).await?;
                created.set(created.get() + 1);
            }
            anyhow::Ok(created.get())
        };
        let settles = async |why: &str, limit: usize| {
            let held = async || {
                play().await?;
                for own in bed.api.list("machines", "").await? {
                    ensure!(bed.api.events("NotReplaced", name_of(&own)).await?.concat().contains(why));
                }
                Ok(())
            };
            eventually(why, held).await?;
            let bounded = async || {
                ensure!(play().await? <= limit, "{} Machines were made", created.get());
                Ok(())
            };
            never_within(4, "deletes went on", bounded).await
        };
        settles("no other domain is eligible", 4).await?;
        assert_eq!(cooling(bed).await?.len(), 3);

        // Even if domains are forgiven at once, the budget ends it.
        forgiving.set(true);
        settles("has had the 4 replacements", 6).await?;
        assert_eq!(created.get(), 6);
        Ok(())
    })
}

#[test]
fn a_machine_goes_only_if_its_successor_would_land_elsewhere() -> Result<()> {
    on_berth(with_capi("v1beta2"), granting("replace"), async |bed| {
        let spec = json!({"onFailure": "Replace", "coolDown": "1s", "priority": 1, "domains": [{"name": "zone-a"}]});
        let first = bed.add_pool(&machine_pool(spec)).await?;
        bed.add_pool(&pool("DomainPool", "spare", json!({"kinds": ["Machine"], "domains": [{"name": "zone-c"}]})))
            .await?;
        let cluster = bed.add_cluster("v1beta2", "prod", &ZONES).await?;
        let failed = create_all(bed, machines(&cluster, "workers", 3)).await?;
        for own in &failed {
            bed.break_machine(own).await?;
            await_saying(bed, "NotReplaced", name_of(own), "no other domain is eligible").await?;
        }

        // By now the cooling has run out, and there is room for one successor.
        await_metric(&bed.leader().await?, "berth_domain_cooling", 0.0).await?;
        bed.edit_pool(&first, json!({"domains": [{"name": "zone-a"}, {"name": "zone-b", "capacity": 1}]})).await?;
        let one_gone = async || {
            ensure!(bed.api.list("machines", "").await?.len() == 2);
            Ok(())
        };
        eventually("one is deleted", one_gone).await?;
        never_within(5, "more were deleted than there is room for", one_gone).await?;
        bed.api.create(&machine(&cluster, "others", "successor")).await?;
        await_saying(bed, "Placed", "successor", r#""zone-a" is cooling down"#).await
    })
}

#[test]
fn remediate_asks_cluster_api_and_deletes_nothing() -> Result<()> {
    on_berth(with_capi("v1beta2"), granting("remediate"), async |bed| {
        bed.add_pool(&machine_pool(json!({"onFailure": "Remediate"}))).await?;
        let (_, own) = placed_in_a(bed, "prod", |cluster| machine(cluster, "prod", "worker")).await?;
        bed.break_machine(&own).await?;
        await_saying(bed, "Remediated", "worker", "MachineHealthCheck").await?;
        assert_eq!(
            bed.api.reread(&own).await?.object()?["metadata"]["annotations"]["cluster.x-k8s.io/remediate-machine"],
            ""
        );
        await_metric(&bed.leader().await?, r#"berth_domain_replacements_total{action="remediated""#, 1.0).await
    })
}

#[test]
fn a_vm_that_has_never_run_moves_with_new_addresses_and_others_stay() -> Result<()> {
    on_berth(Setup::default(), json!({}), async |bed| {
        let spec = json!({"kinds": ["VirtualMachine"], "domains": [{"name": "zone-a"}], "onFailure": "Replace", "provisionTimeout": "1s"});
        let pool = bed.add_pool(&pool("DomainPool", "zones", spec)).await?;
        bed.add_pool(&macs(10)).await?;
        for (zone, range) in [("zone-a", "10.0.0.0/24"), ("zone-b", "10.0.1.0/24")] {
            bed.add_pool(&ip_pool(zone, range, json!({"domain": zone}))).await?;
        }
        let running = |name: &str| merge(vm(name, &["n1"]), json!({"spec": {"runStrategy": "Always"}}));
        let asking = annotated(running("asking"), "berth.dev/request-ips", r#"{"n1": "10.0.0.200"}"#);
        let asking = bed.api.create(&asking).await?;
        let volumes = json!({"volumes": [{"name": "disk", "dataVolume": {"name": "disk"}}]});
        let mounting = merge(running("mounting"), json!({"spec": {"template": {"spec": volumes}}}));
        let all = create_all(bed, [running("new"), running("veteran"), vm("stopped", &["n1"]), mounting]).await?;
        // Its volume is made only now, for a node of the zone that it was given.
        let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
        let disk =
            json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata("disk"), "spec": spec});
        bed.api.create(&annotated(disk, "volume.kubernetes.io/selected-node", "n1")).await?;
        let (new, veteran) = (&all[0], &all[1]);
        let (vmi, launcher) = bed.start_guest(new).await?;
        bed.api.set_status(veteran, json!({"printableStatus": "Running"})).await?;
        await_object(bed, veteran, "it is known to have run", |now| {
            now["metadata"]["annotations"]["berth.dev/movable"].is_null()
        })
        .await?;
        bed.edit_pool(&pool, json!({"domains": [{"name": "zone-a"}, {"name": "zone-b"}]})).await?;
        for own in all.iter().chain([&asking]) {
            bed.api.set_status(own, json!({"printableStatus": "ErrorUnschedulable"})).await?;
        }

        await_saying(bed, "NotReplaced", "new", "Berth lacks the right").await?;
        bed.release("upgrade", &quick(granting("replace"))).await?;
        await_saying(bed, "Moved", "new", r#"moved from "zone-a" to "zone-b""#).await?;
        let moved = bed.api.set_status(new, json!({"printableStatus": "Running"})).await?;
        assert!(zone_of(&moved).unwrap() == "zone-b" && ips_of(&moved)[0].starts_with("10.0.1."), "{moved}");
        assert_eq!((macs_of(&moved), &moved["metadata"]["uid"]), (macs_of(new), &new["metadata"]["uid"]));
        await_gone(bed, &vmi).await?;
        bed.api.delete(&launcher).await?;
        await_saying(bed, "NotReplaced", "veteran", "it has run").await?;
        await_saying(bed, "NotReplaced", "asking", "it asked for an address of that zone").await?;
        await_saying(bed, "NotReplaced", "mounting", "a volume or a constraint of its own ties it there").await?;
        assert_eq!(bed.api.events("DomainFailed", "stopped").await?, [""; 0]);
        let all = bed.api.list("virtualmachines", "").await?;
        assert_eq!(per_zone(&all, ZONES), [4, 1, 0]);
        bed.await_bound(&values_of(&all)).await
    })
}
