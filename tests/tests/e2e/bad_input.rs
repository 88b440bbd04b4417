//! Bad input is refused with its cause, and leaves no entry.

use crate::harness::*;

fn padded(bytes: usize) -> Vec<u8> {
    review_of(&annotated(vm("big", &["default"]), "padding", &"x".repeat(bytes)))
}

#[test]
fn a_bad_workload_is_refused_with_its_cause() -> Result<()> {
    with_berth(async |bed| {
        bed.add_pools([macs(1000), ip_pool("blue", "192.0.2.7", json!({"prefix": 24}))]).await?;
        let twice = r#"[{"name": "a", "mac": "02:b7:00:00:00:05"}, {"name": "b", "mac": "02-B7-00-00-00-05"}]"#;
        let asking = |text| annotated(vm("bad", &["default", "n1"]), "berth.dev/request-ips", text);
        for (object, code, reason) in [
            (vm_with_mac("bad", "02:b7:00"), 400, r#"interface "n1": "02:b7:00" is not a MAC address"#),
            (vm_with_mac("bad", "\u{1b}[2J\n"), 400, r#""\u{1b}[2J\n" is not a MAC address"#),
            (vm_with_mac("bad", "01:00:5e:00:00:01"), 400, "is multicast"),
            (asking(r#"{"n1": ["192.0.2.300"]}"#), 400, r#""192.0.2.300" is not an IP address"#),
            (asking("192.0.2.7"), 400, "berth.dev/request-ips is not JSON"),
            (asking(r#"{"n9": ["192.0.2.7"]}"#), 400, r#"there is no interface "n9""#),
            (pod("bad", r#"[{"name": "blue""#), 400, "is not a JSON list of networks"),
            (pod("bad", "a/b/c"), 400, "is not a comma list"),
            (pod("bad", twice), 400, r#"is also on interface "net1""#),
            (annotated(vm("bad", &["default"]), "berth.dev/mac-pool", "nope"), 403, r#"MacPool "nope" does not exist"#),
            (vm("bad", &["n1", "n2"]), 403, r#"interface "n2": IpPool "blue" is full"#),
            (vm("Bad_Name", &["default"]), 400, "is not a valid namespace and name"),
            (wide_vm("many", 257), 400, "257 interfaces are more than the 256 allowed"),
        ] {
            bed.api.try_create(&object).await?.refused(code, reason)?;
        }
        assert_eq!(bed.lines().await?, []);
        Ok(())
    })
}

#[test]
fn a_bad_review_is_refused_with_its_cause() -> Result<()> {
    with_berth(async |bed| {
        bed.add_pool(&macs(10)).await?;
        let (caller, webhook) = (bed.caller().await?, &bed.pods("webhook")[0]);
        for (body, status, reason) in [
            (b"{".to_vec(), 400, "malformed AdmissionReview: EOF"),
            (br#"{"request": {}}"#.to_vec(), 400, "request.uid is missing"),
            (br#"{"request": {"uid": "1", "operation": "CREATE"}}"#.to_vec(), 200, "request.object is missing"),
            (
                review_of(&merge(vm("bad", &[]), json!({"spec": {"template": 7}}))),
                200,
                "the VirtualMachine cannot be read",
            ),
            (padded(8 << 20), 413, "over the limit of 8 MiB"),
        ] {
            let (code, response) = caller.post(webhook, "/mutate", &body).await?;
            assert_eq!((code, &response["allowed"]), (status, &json!(false)), "{response}");
            assert!(response["status"]["message"].as_str().unwrap().contains(reason), "{response}");
        }
        assert_eq!(bed.lines().await?, []);
        Ok(())
    })
}

#[test]
fn a_review_within_the_size_limit_is_served_and_its_memory_given_back() -> Result<()> {
    with_berth(async |bed| {
        bed.add_pool(&macs(10)).await?;
        bed.api.dry_run(&vm("probe", &["default"])).await?.object()?;
        let (caller, webhook) = (bed.caller().await?, &bed.pods("webhook")[0]);
        let before = webhook.process.memory("RssAnon")?;
        // Left to itself, glibc gives back only the memory of the first.
        for mib in [7, 6] {
            let (_, response) = caller.post(webhook, "/mutate", &padded(mib << 20)).await?;
            assert_eq!((&response["allowed"], &response["uid"]), (&json!(true), &json!("1")));
        }
        let kept_mib = webhook.process.memory("RssAnon")?.saturating_sub(before) >> 10;
        ensure!(kept_mib < 4, "the webhook has kept {kept_mib} MiB");
        Ok(())
    })
}
