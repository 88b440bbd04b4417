//! Berth says so where it does less than is asked, and says nothing of what is right.

use berth_testbed::tenant::replica_set;

use crate::harness::*;

/// Waits until a dry run gets exactly one warning for each of these, which has those words.
async fn await_warnings(bed: &Testbed, object: &Value, expected: &[&str]) -> Result<()> {
    let warned = async || {
        let reply = bed.api.dry_run(object).await?;
        let are_same = reply.warnings.iter().zip(expected).all(|(warning, words)| warning.contains(words));
        ensure!(are_same && reply.warnings.len() == expected.len(), "they are {:#?}", reply.warnings);
        reply.object().map(drop)
    };
    eventually(&format!("{} has the warnings {expected:?}", name_of(object)), warned).await
}

fn on_network(name: &str) -> Value {
    with_guest(json!({}), json!({"networks": [{"name": "n1", "multus": {"networkName": name}}]}))
}

fn in_zone(object: Value, zone: &str) -> Value {
    with_guest(object, json!({"nodeSelector": {ZONE: zone}}))
}

#[test]
fn the_examples_get_no_warning_and_each_mistake_in_a_workload_gets_its_own() -> Result<()> {
    with_berth(async |bed| {
        create_all(bed, ["zone-a", "zone-b", "zone-c"].map(|zone| labelled(node(zone), ZONE, zone))).await?;
        let examples = root().join("examples").display().to_string();
        for step in
            ["apply -f network.yaml -f pools.yaml", "wait --for=condition=Ready macpools,ippools,domainpools --all"]
                .into_iter()
                .chain(["apply -f pod.yaml -f reservation.yaml -f vm.yaml"; 2])
        {
            let printed = bed.shell(&format!("cd {examples}; kubectl {step}")).await?;

            assert!(!printed.contains("Warning"), "{printed}");
        }
        let web = || vm("web", &["n1"]);
        let bridged = with_guest(
            vm("web", &["default"]),
            json!({"domain": {"devices": {"interfaces": [{"name": "default", "bridge": {}}]}}}),
        );
        let on_host =
            merge(annotated(pod("web", "blue"), "berth.dev/ip-pool", "blue"), json!({"spec": {"hostNetwork": true}}));
        let deployment = merge(replica_set("web", 1, "blue"), json!({"kind": "Deployment"}));
        create_all(bed, [static_network("red"), namespace("off", json!({"berth.dev/allocate": "disabled"}))]).await?;
        for (object, expected) in [
            (annotated(web(), "berth.dev/request-ip", "{}"), "did you mean berth.dev/request-ips?"),
            (templated(web(), "berth.dev/ip-pool", "none"), "put it in metadata.annotations"),
            (templated(web(), "berth.dev/ips", r#"{"n2": ["192.0.2.9/24"]}"#), r#"there is no interface "n2""#),
            (merge(web(), on_network("bleu")), r#"has no NetworkAttachmentDefinition; did you mean "default/blue"?"#),
            (merge(web(), on_network("red")), r#"no IpPool serves "default/red"; add it to a pool's spec.networks"#),
            (in_zone(web(), "zone_a"), r#"no node has the zone "zone_a"; did you mean "zone-a"?"#),
            (vm("web", &[]), "no MAC is given, since it lists no interface"),
            (bridged.clone(), "use masquerade"),
            (annotated(bridged, "berth.dev/mac-pool", "none"), ""),
            (annotated(vm("web", &["default"]), "berth.dev/ip-pool", "blue"), "berth.dev/ip-pool has no effect"),
            (annotated(plain_pod("web"), "berth.dev/domain-pool", "zones"), "it places only VirtualMachine"),
            (labelled(plain_pod("web"), "berth.dev/ip-pool", "blue"), "put it in metadata.annotations"),
            (on_host, "unset spec.hostNetwork"),
            (
                annotated(deployment.clone(), "berth.dev/ip-pool", "blue"),
                "put it in spec.template.metadata.annotations",
            ),
            (templated(deployment, "berth.dev/ip-pool", "blue"), ""),
            (namespace("web", json!({"berth.dev/allocate": "off"})), "must be disabled or required"),
            (within("off", vm_with_ip("web", "192.0.2.9")), "has the label berth.dev/allocate=disabled"),
            (within("kube-system", vm_with_ip("web", "192.0.2.9")), "one of the chart's skipNamespaces"),
            (within("kube-system", reservation("web", json!({"network": "default/blue"}))), "nothing is reserved"),
            (within("kube-system", reservation("web", json!({"ips": ["192.0.2.9"]}))), ""),
        ] {
            await_warnings(bed, &object, Some(expected).filter(|words| !words.is_empty()).as_slice()).await?;
        }
        Ok(())
    })
}

#[test]
fn an_edit_is_warned_of_what_it_gives_up_and_a_controller_gets_an_event() -> Result<()> {
    with_berth(async |bed| {
        bed.api.create(&static_network("blue")).await?;
        bed.add_pools([macs(1), ip_pool("blue", "192.0.2.7", json!({"prefix": 24}))]).await?;
        let web = bed.api.create(&vm("web", &["n1"])).await?;
        bed.add_pool(&ip_pool("other", "192.0.2.8", json!({"prefix": 24}))).await?;
        let named = annotated(json!({}), "berth.dev/ip-pool", "other");
        bed.api
            .try_patch(&web, &named)
            .await?
            .warned("does not replace 192.0.2.7, which it has already; run berth renumber")?;
        let moved = bed.api.try_patch(&web, &on_network("bleu")).await?;
        moved.clone().warned("did you mean")?;
        moved.warned("192.0.2.7 is given up, since it moves from default/blue to default/bleu")?;
        let unplugged = with_guest(json!({}), guest(&[]));
        bed.api
            .try_patch(&web, &unplugged)
            .await?
            .warned("02:b7:00:00:00:00 is given up, since the interface is removed")?;

        let set = bed.api.create(&replica_set("jobs", 1, "bleu")).await?;
        bed.api.create(&owned_by(&set, pod("jobs-", "bleu"))).await?;
        await_saying(bed, "AdmissionWarning", "jobs", r#"did you mean "default/blue"?"#).await?;

        // Such an edit does not wait for Berth, so it passes without the warning too.
        let misspelt = |value: &str| annotated(json!({}), "berth.dev/ip-pol", value);
        let warned = async || {
            let new = misspelt(&format!("{:?}", std::time::Instant::now()));
            bed.api.try_patch(&web, &new).await?.warned("did you mean berth.dev/ip-pool?")
        };
        eventually("the edit is warned of", warned).await?;
        bed.pods("webhook")[0].process.kill();
        bed.api.patch(&web, &misspelt("b")).await.map(drop)
    })
}

#[test]
fn a_doubtful_pool_gets_a_warning_and_does_not_simply_show_ready() -> Result<()> {
    with_berth(async |bed| {
        create_all(bed, [static_network("blue"), labelled(node("one"), ZONE, "zone-a")]).await?;
        let blue = bed.add_pool(&ip_pool("blue", "192.0.2.0/24", json!({"exclude": ["192.0.2.1-9"]}))).await?;
        let held = bed.api.create(&vm_with_ip("web", "192.0.2.200")).await?;
        bed.await_bound(&values_of([&held])).await?;
        let zones = |domains| pool("DomainPool", "zones", json!({"kinds": ["VirtualMachine"], "domains": domains}));
        let empty = ip_pool("empty", "198.51.100.0/24", json!({"exclude": ["198.51.100.0/24"]}));
        let greedy = ip_pool("greedy", "192.0.2.5-20/24", json!({}));
        for (object, expected) in [
            (&empty, "it can give nothing, since spec.exclude covers all of spec.ranges"),
            (&greedy, r#"IpPool "greedy" gives 192.0.2.5-192.0.2.9, which IpPool "blue" excludes"#),
            (&ip_pool("typo", "10.0.0.0/24", json!({"networks": ["default/bleu"]})), r#"did you mean "default/blue"?"#),
            (&zones(json!([{"name": "zone-a"}, {"name": "west"}])), r#"no node has the zone "west"; they have zone-a"#),
            (&zones(json!([{"name": "zone-a", "cordoned": true}])), "every domain is cordoned"),
        ] {
            await_warnings(bed, object, &[expected]).await?;
        }
        let stray = ip_pool("stray", "10.0.0.0/24", json!({"exclude": ["10.0.1.5"]}));
        await_warnings(bed, &stray, &["spec.exclude[0] has no effect"]).await?;
        let shrunk = bed.api.try_patch(&blue, &json!({"spec": {"ranges": ["192.0.2.0-99/24"]}})).await?;
        shrunk.warned("it leaves the values of VirtualMachine/default/web (192.0.2.200) outside")?;
        bed.add_pools([empty, greedy, ip_pool("held", "203.0.113.0/24", json!({"paused": true}))]).await?;
        let shown = async || {
            for table in ["kubectl get ippools.berth.dev --no-headers", "berth status --no-headers 2>/dev/null"] {
                let last = bed.shell(&format!("{table} | grep -o '[A-Za-z]*$'")).await?;
                ensure!(last == "HoldersOutside\nGivesNothing\nGivesExcluded\nPaused\n", "{table}: {last}");
            }
            Ok(())
        };
        eventually("each pool shows its warning", shown).await?;
        let asking = annotated(vm("other", &["n1"]), "berth.dev/ip-pool", "empty");
        await_refusal(bed, &asking, 403, r#"IpPool "empty" can give nothing"#).await?;
        bed.edit_pool(&blue, json!({"ranges": ["192.0.2.0/24"]})).await?;
        await_object(bed, &blue, "the warning ends", |now| !now["status"].to_string().contains("Degraded"))
            .await
            .map(drop)
    })
}

#[test]
fn a_pool_takes_ranges_as_other_allocators_spell_them() -> Result<()> {
    with_berth(async |bed| {
        let ranges =
            ["10.1.0.10..10.1.0.20", "10.2.0.10-20", "10.3.0.10-10.3.0.20/24", "10.5.0.10-10.5.0.19, 10.5.0.30"];
        let spelt = bed.add_pool(&pool("IpPool", "spelt", json!({"ranges": ranges, "prefix": 24}))).await?;
        let masked = bed.add_pool(&pool("IpPool", "masked", json!({"ranges": ["10.4.0.0/255.255.255.240"]}))).await?;
        bed.await_status(&spelt, json!({"size": "44"})).await?;
        bed.await_status(&masked, json!({"size": "14", "subnet": "10.4.0.0/28"})).await?;
        for (range, advice) in [
            ("10.6.0.0,255.255.255.0", "write 10.6.0.0/24"),
            ("10.6.0.10-20, 255.255.255.0", "write 10.6.0.10-20/24"),
            ("10.6.0.10,10.6.0.20,255.255.0.0", "write 10.6.0.10-10.6.0.20/16"),
            ("10.6.0.10,10.6.0.20", "write 10.6.0.10-10.6.0.20, or"),
        ] {
            bed.api.try_create(&pool("IpPool", "listed", json!({"ranges": [range]}))).await?.refused(400, advice)?;
        }
        let both = pool("IpPool", "both", json!({"ranges": ["10.6.0.0/24, 2001:db8::/64"]}));
        bed.api.try_create(&both).await?.refused(400, "move it to a second IpPool with the same spec.networks")
    })
}
