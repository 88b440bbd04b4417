//! AddressReservations: who gets their values, who is refused them, and what `kubectl get` shows.

use crate::harness::*;

const IP: &str = "192.0.2.7";

fn for_db(more: Value) -> Value {
    reservation("db", merge(json!({"network": "blue", "for": {"kind": "VirtualMachine", "name": "db"}}), more))
}

async fn await_use(bed: &Testbed, reserved: &Value, user: Option<&str>) -> Result<()> {
    let shows = |now: &Value| now["status"]["inUse"] == user.is_some() && now["status"]["usedBy"].as_str() == user;
    await_object(bed, reserved, &format!("it is used by {user:?}"), shows).await.map(drop)
}

#[test]
fn a_vm_gets_its_reserved_values_from_a_full_pool_and_nobody_else_does() -> Result<()> {
    with_berth(async |bed| {
        let more = json!({"prefix": 24, "duplicates": "Warn"});
        bed.add_pools([macs(3), ip_pool("blue", "192.0.2.7-192.0.2.8", more)]).await?;
        let reserved = bed.api.create(&for_db(json!({"ips": [IP], "mac": mac(1), "description": "Orders"}))).await?;
        let other = bed.api.create(&vm("other", &["n1"])).await?;
        assert_eq!(ips_of(&other), ["192.0.2.8/24"]);
        bed.api.try_create(&vm("late", &["n1"])).await?.refused(403, "is full")?;

        let why = r#"is held by AddressReservation "db", which keeps it for VirtualMachine "db""#;
        let as_pod = pod("db", &json!([{"name": "blue", "ips": ["192.0.2.7/24"]}]).to_string());
        for thief in
            [vm_with_ip("web", IP), vm_with_mac("web", &mac(1)), as_pod, reservation("twin", json!({"mac": mac(1)}))]
        {
            bed.api.try_create(&thief).await?.refused(403, why)?;
        }
        bed.api.create(&namespace("shop", json!({}))).await?;
        let namesake = within("shop", vm_with_ip("db", IP));
        bed.api.try_create(&namesake).await?.refused(403, "held by a reservation in another namespace")?;

        let reply = bed.api.try_create(&vm("db", &["default", "n1"])).await?;
        assert!(!reply.warnings.concat().contains("Reservation"), "{reply:?}");
        let db = reply.object()?;
        assert_eq!((&macs_of(&db)[1], ips_of(&db)), (&mac(1), vec!["192.0.2.7/24".to_owned()]));
        await_use(bed, &reserved, Some("VirtualMachine/db")).await?;
        let table = bed.kubectl(&["get", "addressreservations"], "").await?;
        let words: Vec<_> = table.split_whitespace().collect();
        assert_eq!(words[..9], ["NAME", "NETWORK", "IPS", "MAC", "KIND", "FOR", "IN-USE", "EXPIRES", "AGE"]);
        assert_eq!(words[9..16], ["db", "blue", r#"["192.0.2.7"]"#, &mac(1), "VirtualMachine", "db", "true"]);
        audit(bed).await?;
        assert_eq!(bed.api.events("Duplicate", "db").await?, [""; 0]);

        bed.api.delete(&db).await?;
        await_use(bed, &reserved, None).await?;
        stays_bound(bed, &[values_of([&other]), vec![IP.to_owned(), mac(1)]].concat()).await
    })
}

#[test]
fn a_reservation_without_values_is_picked_for_and_keeps_them_when_it_is_applied_again() -> Result<()> {
    with_berth(async |bed| {
        bed.add_pools([macs(100), blue_pool(), ip_pool("six", "2001:db8::/64", json!({}))]).await?;
        let manifest = for_db(json!({}));
        let reserved = bed.api.create(&manifest).await?;
        assert_eq!((values_of([&reserved]).len(), &reserved["status"]["inUse"]), (3, &json!(false)));
        bed.kubectl(&["replace", "-f", "-"], &manifest.to_string()).await?;
        assert_eq!(bed.api.reread(&manifest).await?.object()?["spec"], reserved["spec"]);
        assert_eq!(values_of([&bed.api.create(&vm("db", &["n1"])).await?]), values_of([&reserved]));
        Ok(())
    })
}

#[test]
fn a_reservation_takes_over_what_its_vm_has_and_deleting_it_takes_nothing_away() -> Result<()> {
    with_berth(async |bed| {
        bed.api.create(&static_network("blue")).await?;
        bed.add_pools([macs(100), ip_pool("blue", "192.0.2.0/24", json!({"maxPerNamespace": 1}))]).await?;
        let db = bed.api.create(&vm("db", &["default", "n1"])).await?;
        let on_blue = &values_of([&db])[1..];
        for spec in [json!({}), json!({"mac": on_blue[0], "ips": [on_blue[1]]})] {
            let reply = bed.api.try_create(&for_db(spec)).await?;
            assert_eq!((values_of([&reply.body]), reply.warnings.len()), (on_blue.to_vec(), 0), "{reply:?}");
            await_use(bed, &reply.body, Some("VirtualMachine/db")).await?;
            bed.api.delete(&reply.body).await?;
        }
        let for_web = json!({"mac": on_blue[0], "for": {"kind": "VirtualMachine", "name": "web"}});
        stays_bound(bed, &values_of([&db])).await?;
        bed.api.try_create(&reservation("web", for_web)).await?.refused(403, r#"held by VirtualMachine "db""#)?;
        bed.api
            .try_create(&for_db(json!({"mac": "02:aa:00:00:00:01"})))
            .await?
            .warned("until you set its macAddress")?;
        Ok(())
    })
}

#[test]
fn values_reserved_for_nobody_are_not_picked_and_only_their_namespace_may_ask() -> Result<()> {
    with_berth(async |bed| {
        bed.add_pool(&ip_pool("blue", IP, json!({"prefix": 24, "maxPerNamespace": 1}))).await?;
        let reserved = bed.api.create(&reservation("vip", json!({"network": "default/blue", "ips": [IP]}))).await?;
        bed.api.create(&namespace("shop", json!({}))).await?;
        bed.api.try_create(&within("shop", vm("web", &["n1"]))).await?.refused(403, "is full")?;
        bed.api.try_create(&within("shop", vm_with_ip("web", IP))).await?.refused(403, "another namespace")?;
        bed.api.create(&vm_with_ip("web", IP)).await?;
        bed.api.try_create(&vm_with_ip("second", IP)).await?.refused(403, r#"held by VirtualMachine "web""#)?;
        await_use(bed, &reserved, Some("VirtualMachine/web")).await?;
        audit(bed).await
    })
}

#[test]
fn a_reservation_can_be_given_to_another_object_and_a_pod_gets_its_values_too() -> Result<()> {
    with_berth(async |bed| {
        bed.add_pool(&blue_pool()).await?;
        let reserved = bed.api.create(&for_db(json!({"ips": [IP], "mac": "02-AA-00-00-00-01"}))).await?;
        bed.api.patch(&reserved, &json!({"spec": {"for": {"kind": "Pod", "name": "dns"}}})).await?;
        bed.api.try_create(&vm_with_ip("db", IP)).await?.refused(403, r#"keeps it for Pod "dns""#)?;
        let dns = eventually("the pod is admitted", async || bed.api.create(&pod("dns", "blue")).await).await?;
        assert_eq!((macs_of(&dns), ips_of(&dns)), (vec!["02:aa:00:00:00:01".into()], vec!["192.0.2.7/24".into()]));
        assert_ne!(ips_of(&bed.api.create(&vm("db", &["n1"])).await?), ips_of(&dns));
        let back = json!({"spec": {"for": {"kind": "VirtualMachine", "name": "db"}}});
        bed.api.try_patch(&reserved, &back).await?.refused(403, r#"held by Pod "dns""#)?;
        audit(bed).await
    })
}

#[test]
fn a_bad_reservation_is_refused_whole_and_says_why() -> Result<()> {
    with_berth(async |bed| {
        let only_lab = json!({"namespaceSelector": {"matchLabels": {"lab": "yes"}}});
        let blue = ip_pool("blue", "192.0.2.0/24", json!({"gateway": "192.0.2.1", "maxPerNamespace": 1}));
        bed.add_pools([blue, ip_pool("lab", "198.51.100.0/24", only_lab)]).await?;
        for (spec, code, why) in [
            (json!({"ips": ["192.0.2.777"]}), 400, "spec: \"192.0.2.777\" is not an IP address"),
            (json!({"mac": "01:00:5e:00:00:01"}), 400, "multicast"),
            (json!({"ips": [IP], "expires": "tomorrow"}), 400, "spec.expires: \"tomorrow\" is not a time"),
            (json!({"ips": [IP], "for": {"name": "My VM"}}), 400, "spec.for.name"),
            (json!({"ips": [IP], "network": "a/b/c"}), 400, "spec.network"),
            (json!({"ips": [IP], "network": "green"}), 403, "is in no IpPool that serves \"default/green\""),
            (json!({"network": "green"}), 403, "no pool serves this reservation"),
            (json!({"mac": mac(1), "ips": ["192.0.2.1"]}), 403, "is never given"),
            (json!({"mac": mac(1), "ips": ["198.51.100.7"]}), 403, "does not serve this namespace"),
            (json!({"mac": mac(1), "ips": [IP, "192.0.2.8"]}), 403, "maxPerNamespace"),
        ] {
            bed.api.try_create(&for_db(spec)).await?.refused(code, why)?;
        }
        bed.check_ledger("pending", &[""; 0]).await
    })
}

#[test]
fn a_vm_is_told_of_a_reservation_that_it_does_not_get() -> Result<()> {
    with_berth(async |bed| {
        let pool = bed.add_pool(&blue_pool()).await?;
        bed.api.create(&for_db(json!({"ips": [IP], "for": {"interface": "n1"}}))).await?;
        bed.api
            .dry_run(&vm("db", &["net-0"]))
            .await?
            .warned(r#"is not used: there is no interface "n1" on default/blue"#)?;
        bed.api.dry_run(&vm_with_ip("db", "192.0.2.9")).await?.warned("keeps 192.0.2.7 for it")?;
        bed.edit_pool(&pool, json!({"exclude": [IP]})).await?;
        await_refusal(bed, &vm("db", &["n1"]), 403, r#"AddressReservation "db": 192.0.2.7 is never given"#).await
    })
}

#[test]
fn an_expired_reservation_is_deleted_and_its_values_are_free() -> Result<()> {
    with_berth(async |bed| {
        bed.add_pool(&blue_pool()).await?;
        let soon = std::time::SystemTime::now() + Duration::from_secs(3);
        let expires = humantime::format_rfc3339_seconds(soon).to_string();
        let lasting = json!({"ips": ["192.0.2.8"], "expires": "2999-01-01T00:00:00Z"});
        bed.api.create(&reservation("lasting", lasting)).await?;
        let reserved = bed.api.create(&for_db(json!({"ips": [IP], "expires": expires}))).await?;
        await_gone(bed, &reserved).await?;
        assert!(std::time::SystemTime::now() + Duration::from_secs(1) >= soon);
        await_event(bed, "Expired", "db").await?;
        bed.await_bound(&["192.0.2.8"]).await?;
        bed.api.dry_run(&reserved_again(&reserved)).await?.warned("spec.expires has passed").map(drop)
    })
}

fn reserved_again(stored: &Value) -> Value {
    reservation(name_of(stored), stored["spec"].clone())
}

#[test]
fn the_usual_roles_let_a_tenant_make_and_read_reservations_in_its_own_namespace() -> Result<()> {
    on_own_cluster(Setup { controllers: true, ..Setup::default() }, async |bed| {
        bed.install(&quick(json!({}))).await?;
        for role in ["admin", "edit", "view"] {
            let (role_flag, user) = (format!("--clusterrole={role}"), format!("--user={role}"));
            bed.kubectl(&["create", "rolebinding", role, &role_flag, &user], "").await?;
        }
        let manifest = |name: &str| reservation(name, json!({"mac": mac(name.len() as u16)})).to_string();
        for user in ["admin", "edit"] {
            let create = async || bed.kubectl(&["create", "-f", "-", "--as", user], &manifest(user)).await;
            eventually("the roles are aggregated", create).await?;
        }
        let read = async || bed.kubectl(&["get", "reservations", "-o", "name", "--as", "view"], "").await;
        assert_eq!(eventually("view may read", read).await?.lines().count(), 2);
        for forbidden in [&["create", "-f", "-", "--as", "view"][..], &["get", "reservations", "-A", "--as", "admin"]] {
            let error = bed.kubectl(forbidden, &manifest("another")).await.unwrap_err();
            assert!(format!("{error:#}").contains("forbidden"), "{error:#}");
        }
        Ok(())
    })
}
