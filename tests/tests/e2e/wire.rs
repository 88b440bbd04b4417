//! The ledger has every value that reaches an interface, in its own space and under its own holder.

use crate::harness::*;

/// A pool for the network of its name.
fn network_pool(name: &str, space: &str, range: &str) -> Value {
    ip_pool(name, range, json!({"networks": [format!("default/{name}")], "space": space, "prefix": 24}))
}

/// A patch that gives a VM these interfaces, each on its network, and leaves the MACs out.
fn on(networks: &[(&str, &str)]) -> Value {
    let interfaces = Value::from_iter(networks.iter().map(|(name, _)| json!({"name": name, "bridge": {}})));
    let networks =
        Value::from_iter(networks.iter().map(|(name, own)| json!({"name": name, "multus": {"networkName": own}})));
    json!({"spec": {"template": {"spec": {"domain": {"devices": {"interfaces": interfaces}}, "networks": networks}}}})
}

#[test]
fn an_address_stays_on_its_network_through_every_edit_of_a_running_vm() -> Result<()> {
    with_berth(async |bed| {
        // Two isolated networks have the same, single address.
        for (name, space, range) in
            [("blue", "a", "10.0.0.1"), ("green", "b", "10.0.0.1"), ("red", "a", "10.1.0.1-10.1.0.2")]
        {
            bed.add_pool(&network_pool(name, space, range)).await?;
        }
        let web = bed.api.create(&vm("web", &["n1"])).await?;
        let (vmi, source) = bed.start_guest(&web).await?;
        bed.ready_launcher(&vmi, &source).await?;
        let web = bed.api.patch(&web, &on(&[("n1", "green")])).await?;
        let (vmi, target) = bed.rewire_guest(&web, &vmi).await?;
        bed.await_addresses(&["a 10.0.0.1 web n1", "b 10.0.0.1 web n1"]).await?;
        bed.api.delete(&source).await?;
        bed.await_addresses(&["b 10.0.0.1 web n1"]).await?;

        let asking = |ip: &str| annotated(json!({}), "berth.dev/request-ips", &json!({"n1": ip}).to_string());
        let edited = bed.api.try_patch(&web, &merge(on(&[("n1", "red"), ("n2", "blue")]), asking("10.1.0.1"))).await?;
        assert!(!edited.warnings.concat().contains("next start"), "{edited:?}");
        let (vmi, moved) = bed.rewire_guest(&edited.object()?, &vmi).await?;
        assert_eq!(ips_of(&moved), ["10.1.0.1/24", "10.0.0.1/24"]);
        bed.api.delete(&target).await?;

        let edited = bed.api.try_patch(&web, &asking("10.1.0.2")).await?;
        assert!(edited.warnings.concat().contains("10.1.0.2 takes effect at the next start"), "{edited:?}");
        let (vmi, last) = bed.rewire_guest(&edited.object()?, &vmi).await?;
        assert_eq!(ips_of(&last), ips_of(&moved));
        bed.await_addresses(&["a 10.0.0.1 web n2", "a 10.1.0.1 web n1", "a 10.1.0.2 web n1"]).await?;

        // A renamed interface takes its entry along. The guest keeps the address where it has it, and only there.
        let renamed = annotated(on(&[("n2", "blue"), ("n3", "red")]), "berth.dev/request-ips", r#"{"n3": "10.1.0.1"}"#);
        let (vmi, plugged) = bed.rewire_guest(&bed.api.patch(&web, &renamed).await?, &vmi).await?;
        assert_eq!((ips_of(&plugged), attachments(&plugged).len()), (ips_of(&moved), 3));
        for object in [&moved, &last, &plugged, &vmi] {
            bed.api.delete(object).await?;
        }
        bed.await_addresses(&["a 10.0.0.1 web n2", "a 10.1.0.1 web n3"]).await?;
        audit(bed).await
    })
}

#[test]
fn what_a_template_states_is_checked_and_recorded_and_a_clone_gets_its_own() -> Result<()> {
    on_berth(
        Setup { crds: &["virtualmachines", "virtualmachineinstances", "networks"], ..Setup::default() },
        json!({}),
        async |bed| {
            bed.add_pool(&macs(100)).await?;
            bed.add_pool(&network_pool("blue", "a", "192.0.2.1-192.0.2.9")).await?;
            bed.add_pool(&ip_pool("system", "10.9.0.1", json!({"networks": ["kube-system/blue"], "prefix": 24})))
                .await?;
            let stating = r#"[{"name": "blue", "ips": ["192.0.2.7/24"]}]"#;
            let router = bed.api.create(&templated(vm("router", &["default"]), MULTUS, stating)).await?;
            let (vmi, launcher) = bed.start_guest(&router).await?;
            assert_eq!(ips_of(&launcher), ["192.0.2.7/24"]);
            bed.ready_launcher(&vmi, &launcher).await?;
            bed.api.try_create(&pod("next", stating)).await?.refused(403, r#"is held by VirtualMachine "router""#)?;

            // A preference adds its annotations to the VMI alone.
            let preferring = bed.api.create(&vm("preferring", &["default"])).await?;
            let preferred = |ip| {
                let vm = templated(preferring.clone(), "kubevirt.io/preference-name", "pinned");
                templated(vm, MULTUS, &stating.replace("192.0.2.7", ip))
            };
            let refusal = bed.start_guest(&preferred("192.0.2.7")).await.unwrap_err().to_string();
            assert!(refusal.contains(r#"192.0.2.7 is held by VirtualMachine "router""#), "{refusal}");
            bed.start_guest(&preferred("192.0.2.8")).await?;

            // A null among a template's annotations, or in place of them, hides nothing.
            let other = bed.api.create(&vm("other", &["default"])).await?;
            let taken = &macs_of(&router)[0];
            for annotations in [json!(null), json!({"note": null})] {
                let nulled =
                    json!([{"op": "add", "path": "/spec/template/metadata", "value": {"annotations": annotations}}]);
                bed.api.patch(&other, &nulled).await?;
                bed.api.patch(&other, &labelled(json!({}), "touched", "")).await?;
                let theft = json!([{"op": "add", "path": "/spec/template/spec/domain/devices/interfaces/0/macAddress", "value": taken}]);
                bed.api.try_patch(&other, &theft).await?.refused(403, "is held by")?;
            }
            for (key, text) in [
                (MULTUS, stating),
                ("cni.projectcalico.org/hwAddr", taken),
                ("blue.default.ovn.kubernetes.io/ip_address", "192.0.2.7"),
                ("blue.default.kubernetes.io/mac_address.net1", taken),
            ] {
                bed.api.try_patch(&other, &templated(json!({}), key, text)).await?.refused(403, "is held by")?;
                bed.api.try_patch(&vmi, &annotated(json!({}), key, "[")).await?.refused(400, "is not")?;
            }

            // KubeVirt replaces the annotation while the guest has a network of its own, and no longer once that is unplugged.
            let hiding = annotated(
                templated(vm("hiding", &["n1"]), MULTUS, stating),
                "berth.dev/request-ips",
                r#"{"n1": "192.0.2.1"}"#,
            );
            let hiding = bed.api.create(&hiding).await?;
            let (hidden, _) = bed.start_guest(&hiding).await?;
            let unplug = json!({"op": "add", "path": "/spec/template/spec/domain/devices/interfaces/0/state", "value": "absent"});
            bed.api.try_patch(&hiding, &json!([unplug])).await?.refused(403, "192.0.2.7 is held by")?;
            let forget =
                json!({"op": "remove", "path": "/spec/template/metadata/annotations/k8s.v1.cni.cncf.io~1networks"});
            let (_, target) =
                bed.rewire_guest(&bed.api.patch(&hiding, &json!([unplug, forget])).await?, &hidden).await?;
            assert_eq!(attachments(&target), [json!(null); 0]);

            let mut primary = vm("primary", &["n1"]);
            primary["spec"]["template"]["spec"]["networks"][0]["multus"]["default"] = true.into();
            let (_, launcher) = bed.start_guest(&bed.api.create(&primary).await?).await?;
            assert_eq!(
                launcher["metadata"]["annotations"][MULTUS_DEFAULT],
                r#"[{"ips":["10.9.0.1/24"],"name":"blue"}]"#
            );

            let source = bed
                .api
                .create(&annotated(vm("source", &["n1"]), "berth.dev/request-ips", r#"{"n1": "192.0.2.2"}"#))
                .await?;
            for (name, mac) in [("clone", None), ("clone-with-mac", Some("02-aa-00-00-00-01"))] {
                let clone = bed.kubevirt().try_create(&clone_of(&source, name, mac)).await?;
                assert!(clone.warnings.concat().contains("192.0.2.2 was copied"), "{clone:?}");
                let clone = clone.object()?;
                assert!(ips_of(&clone).len() == 1 && ips_of(&clone) != ips_of(&source), "{clone}");
                assert_eq!(clone["metadata"]["annotations"]["berth.dev/request-ips"], Value::Null);
            }

            // The network is as new as can be, so the webhook may not have heard of it.
            let flat = merge(
                serde_saphyr::from_str(&example("network.yaml")?)?,
                json!({"spec": {"config": r#"{"type": "ipvlan"}"#}}),
            );
            bed.api.create(&merge(flat, json!({"metadata": {"name": "flat"}}))).await?;
            let both = bed.api.create(&annotated(pod("both", "flat, red"), "berth.dev/mac-pool", "default")).await?;
            assert_eq!(Vec::from_iter(attachments(&both).iter().map(|own| own["mac"].is_string())), [false, true]);
            audit(bed).await
        },
    )
}

#[test]
fn what_is_stored_without_the_webhook_is_recorded_for_whoever_really_has_it() -> Result<()> {
    with_berth(async |bed| {
        bed.add_pool(&pool("IpPool", "ovn", json!({"ranges": ["10.16.0.0/24"], "delivery": "KubeOvn"}))).await?;
        bed.add_pool(&network_pool("blue", "a", "192.0.2.1-192.0.2.9")).await?;
        let on_subnet = |pod: Value, subnet: &str, ip: &str| {
            annotated(annotated(pod, "ovn.kubernetes.io/ip_address", ip), "ovn.kubernetes.io/logical_switch", subnet)
        };
        create_all(bed, ["one", "two"].map(|name| on_subnet(plain_pod(name), name, "10.16.0.7"))).await?;
        let mut all = vec!["default 10.16.0.7 one eth0", "default 10.16.0.7 two eth0"];
        bed.await_addresses(&all).await?;
        let asking = |subnet| annotated(on_subnet(plain_pod("three"), subnet, "10.16.0.7"), "berth.dev/ip-pool", "ovn");
        bed.api.try_create(&asking("two")).await?.refused(403, r#"is held by Pod "two""#)?;
        bed.api.create(&asking("three")).await?;

        // Kube-OVN writes a launcher pod's address on it. An imitator's is its own, and may be a duplicate.
        let (vmi, real) = bed.start_guest(&bed.api.create(&vm("web", &["default"])).await?).await?;
        let written = annotated(on_subnet(json!({}), "one", "10.16.0.8"), "ovn.kubernetes.io/allocated", "true");
        bed.api.patch(&real, &written).await?;
        let mut imitator = merge(launcher(&vmi), json!({"metadata": {"name": "imitator"}}));
        imitator["metadata"]["ownerReferences"][0]["uid"] = "made-up".into();
        let imitator = bed.api.create(&on_subnet(imitator, "one", "10.16.0.9")).await?;
        all.extend(["default 10.16.0.7 three eth0", "default 10.16.0.8 web eth0", "default 10.16.0.9 imitator eth0"]);
        bed.await_addresses(&all).await?;
        await_findings(bed, &[]).await?;
        bed.api.patch(&imitator, &written).await?;
        await_saying(bed, "Duplicate", "web", r#"Pod "imitator""#).await?;
        await_metric(&bed.leader().await?, "berth_duplicate_values", 1.0).await?;
        assert_eq!(bed.api.events("Duplicate", "one").await?, [""; 0]);

        // Only the audit takes Multus' word for what an interface has, and tells of what it cannot read.
        bed.api.create(&pod("holder", r#"[{"name": "blue", "ips": ["192.0.2.1/24"]}]"#)).await?;
        let status = r#"[{"name": "default/blue", "interface": "net1", "ips": ["192.0.2.1", "192.0.2.2"]}]"#;
        bed.api.patch(&real, &annotated(json!({}), NETWORK_STATUS, status)).await?;
        bed.api.create(&within("kube-system", pod("garbled", "a/b/c"))).await?;
        let garbled = format!(
            "unreadable {MULTUS} is not a comma list of [namespace/]name[@interface] [Pod/kube-system/garbled]"
        );
        let findings = [
            "duplicate 10.16.0.8 [Pod/default/imitator,VirtualMachine/default/web]",
            "duplicate 192.0.2.1 [Pod/default/holder,VirtualMachine/default/web]",
            &garbled,
            "unrecorded 192.0.2.1 [VirtualMachine/default/web]",
            "unrecorded 192.0.2.2 [VirtualMachine/default/web]",
        ];
        await_findings(bed, &findings).await
    })
}
