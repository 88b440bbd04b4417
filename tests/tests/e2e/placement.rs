//! Which domain a workload gets.

use crate::harness::*;

fn machines_spread(version: &str) -> Result<()> {
    on_berth(with_capi(version), json!({}), async |bed| {
        let listed = ["zone-a", "zone-b", "zone-c", "elsewhere"].map(|name| json!({"name": name}));
        let pool = bed.add_pool(&machine_pool(json!({"domains": listed}))).await?;
        let cluster = bed.add_cluster(version, "prod", &["zone-a", "zone-b", "zone-c", "unlisted"]).await?;
        let mut all = create_all(bed, machines(&cluster, "old", 60)).await?;
        assert_eq!(per_zone(&all, ZONES), [20, 20, 20]);
        bed.await_bound(&values_of(&all)).await?;
        let why = await_event(bed, "Placed", name_of(&all[59])).await?;
        assert!(
            why.contains(&format!("chose {:?}", zone_of(&all[59]).unwrap()))
                && ZONES.iter().all(|zone| why.contains(zone)),
            "{why}"
        );
        await_metric(&bed.leader().await?, r#"berth_domain_placements_total{domain="zone-a",pool="zones"}"#, 20.0)
            .await?;

        // A domain that the user set is kept and counted, and a rollout ends even whatever it starts from.
        all.extend(create_all(bed, machines(&cluster, "own", 9).into_iter().map(|own| pinned("zone-a", own))).await?);
        let rolled = create_all(bed, machines(&cluster, "new", 9)).await?;
        assert_eq!(per_zone(&rolled, ZONES), [3, 3, 3]);
        all.extend(rolled.clone());
        bed.api.try_create(&doomed(machine(&cluster, "typo", "typo"))).await?.refused(422, "metadata.labels")?;
        assert!(bed.lines().await?.iter().any(|line| line.state == "pending" && line.holder == "Machine/default/typo"));
        bed.await_bound(&values_of(&all)).await?;
        await_metric(&bed.leader().await?, r#"berth_domain_seats{domain="zone-a",pool="zones"}"#, 32.0).await?;
        assert_eq!(bed.api.events("Placed", name_of(&all[59])).await?.len(), 1);
        assert_eq!(bed.api.events("Placed", name_of(&all[60])).await?.len(), 0);

        // A Machine that is draining keeps its seat, and its successor takes its place.
        let draining = rolled.iter().find(|own| zone_of(own).unwrap() == "zone-a").unwrap();
        bed.api.patch(draining, &json!({"metadata": {"finalizers": ["cluster.x-k8s.io/machine"]}})).await?;
        bed.api.delete(draining).await?;
        await_choice(bed, &machine(&cluster, "new", "next"), Some("zone-a")).await?;
        bed.await_status(&pool, json!({"bound": 78})).await?;

        let plane = json!({"apiVersion": "controlplane.cluster.x-k8s.io/v1beta1", "kind": "KubeadmControlPlane", "metadata": {"name": "cp", "uid": "1"}});
        for left_alone in [
            owned_by(&plane, lone_machine(&cluster, "cp")),
            labelled(lone_machine(&cluster, "pooled"), "cluster.x-k8s.io/pool-name", "p"),
            merge(machine(&cluster, "new", "moved"), json!({"spec": {"providerID": "cloudstack:///1"}})),
        ] {
            assert_eq!(zone_of(&bed.api.create(&left_alone).await?), None);
        }
        let other = bed.add_cluster(version, "other", &["unlisted"]).await?;
        let reply = bed.api.try_create(&machine(&other, "other", "other")).await?;
        assert!(reply.warnings.concat().contains("reports no failure domain that it may use"), "{reply:?}");
        assert_eq!(zone_of(&reply.object()?), None);
        bed.edit_pool(&pool, json!({"domains": null})).await?;
        await_choice(bed, &machine(&other, "other", "second"), Some("unlisted")).await?;
        audit(bed).await
    })
}

#[test]
fn v1beta1_machines_spread_evenly_over_their_clusters_domains() -> Result<()> {
    machines_spread("v1beta1")
}

#[test]
fn v1beta2_machines_spread_evenly_over_their_clusters_domains() -> Result<()> {
    machines_spread("v1beta2")
}

#[test]
fn machines_go_where_the_addresses_are() -> Result<()> {
    on_berth(with_capi("v1beta2"), json!({"reconciler": {"hold": "60s"}}), async |bed| {
        bed.add_pool(&machine_pool(json!({"strategy": "MostFreeAddresses"}))).await?;
        for (zone, range) in ZONES.into_iter().zip(["10.0.0.1-10.0.0.100", "10.0.1.1-10.0.1.10", "10.0.2.1"]) {
            bed.add_pool(&ip_pool(zone, range, json!({"domain": zone}))).await?;
        }
        bed.api.create(&claim("last", "zone-c")).await?;
        bed.await_bound(&["10.0.2.1"]).await?;
        let cluster = bed.add_cluster("v1beta2", "prod", &ZONES).await?;
        let first = create_all(bed, machines(&cluster, "first", 100)).await?;
        assert_eq!(per_zone(&first, ZONES), [95, 5, 0]);
        await_saying(bed, "Placed", name_of(&first[0]), r#""zone-c" has no free address"#).await?;

        // A Machine that has taken its address is not counted for it twice.
        for (nth, own) in first.iter().take(3).enumerate() {
            bed.api.create(&owned_by(own, claim(&format!("claim-{nth}"), &zone_of(own).unwrap()))).await?;
        }
        await_lines(bed, "note=unaddressed", 97).await?;
        let rest = async || {
            let tried = bed.api.post(&machine(&cluster, "rest", "probe"), "?dryRun=All").await?.object()?;
            ensure!(tried["metadata"]["annotations"].to_string().matches("has 5 free").count() == 2, "{tried}");
            Ok(())
        };
        eventually("both zones have five left", rest).await?;
        assert_eq!(per_zone(&create_all(bed, machines(&cluster, "rest", 10)).await?, ZONES), [5, 5, 0]);
        bed.api
            .try_create(&machine(&cluster, "rest", "extra"))
            .await?
            .refused(403, r#""zone-a" has no free address"#)?;

        let cluster = bed.set_domains(&cluster, &["zone-a", "x", "y"]).await?;
        let [full, x, y] = per_zone(&create_all(bed, machines(&cluster, "unknown", 40)).await?, ["zone-a", "x", "y"]);
        assert!(full == 0 && x > 0 && y > 0 && x + y == 40, "{full} {x} {y}");
        Ok(())
    })
}

#[test]
fn vms_and_pods_get_the_zones_of_ready_nodes_unless_something_ties_them_down() -> Result<()> {
    with_berth(async |bed| {
        bed.add_pool(&pool("DomainPool", "zones", json!({"kinds": ["VirtualMachine", "Pod"]}))).await?;
        let reply = bed.api.try_create(&vm("early", &[])).await?;
        assert!(reply.warnings.concat().contains("no Ready node has a zone"), "{reply:?}");
        for (zone, ready) in [("zone-c", "False"), ("zone-b", "True"), ("zone-a", "True")] {
            let node = bed.api.create(&labelled(node(zone), ZONE, zone)).await?;
            bed.api.set_status(&node, json!({"conditions": [{"type": "Ready", "status": ready}]})).await?;
        }
        await_choice(bed, &vm("probe", &[]), Some("zone-a")).await?;
        let asking = |name: &str| annotated(plain_pod(name), "berth.dev/domain-pool", "zones");
        assert_eq!(per_zone(&create_all(bed, vms("vm", 6, &[])).await?, ZONES), [3, 3, 0]);
        assert_eq!(per_zone(&create_all(bed, vec![asking("pod-"); 4]).await?, ZONES), [2, 2, 0]);

        // A controller's own workloads end even, however uneven the zones are.
        let in_a = merge(asking("own-"), json!({"spec": {"nodeSelector": {ZONE: "zone-a"}}}));
        create_all(bed, vec![in_a; 6]).await?;
        for (api_version, kind, object) in [
            ("apps/v1", "ReplicaSet", asking("web-")),
            ("pool.kubevirt.io/v1alpha1", "VirtualMachinePool", vm("pool-", &[])),
        ] {
            let name = kind.to_lowercase();
            let owner = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "uid": name}});
            assert_eq!(per_zone(&create_all(bed, vec![owned_by(&owner, object); 4]).await?, ZONES), [2, 2, 0]);
        }

        let affinity = json!({"required": {"nodeSelectorTerms": [{"matchExpressions": [{"key": "csi.test/zone", "operator": "Exists"}]}]}});
        for (name, affinity) in [("zonal", affinity), ("shared", Value::Null)] {
            let size = json!({"storage": "1Gi"});
            let spec = json!({"accessModes": ["ReadWriteOnce"], "capacity": size, "csi": {"driver": "csi.test", "volumeHandle": name}, "nodeAffinity": affinity});
            bed.api
                .create(
                    &json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec}),
                )
                .await?;
            let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": size}, "volumeName": name});
            bed.api.create(&json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata(name), "spec": spec})).await?;
        }
        let mounting = |claim: &str| json!({"spec": {"volumes": [{"name": "disk", "persistentVolumeClaim": {"claimName": claim}}]}});
        let disk = json!({"spec": {"volumes": [{"name": "disk", "dataVolume": {"name": "zonal"}}]}});
        for (object, placed) in [
            (merge(asking("zonal"), mounting("zonal")), false),
            (merge(asking("shared"), mounting("shared")), true),
            (merge(asking("later"), mounting("later")), true),
            (merge(asking("named"), json!({"spec": {"nodeName": "zone-c"}})), false),
            (merge(vm("claim", &[]), json!({"spec": {"template": mounting("zonal")}})), false),
            (merge(vm("disk", &[]), json!({"spec": {"template": disk}})), false),
        ] {
            assert_eq!(zone_of(&bed.api.create(&object).await?).is_some(), placed, "{}", name_of(&object));
        }
        Ok(())
    })
}
