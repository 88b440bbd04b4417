//! `berth adopt`, `berth import csv` and `berth list -o csv`: values that come from elsewhere.

use crate::harness::*;

struct Ran {
    code: i32,
    out: String,
    errors: String,
}

async fn run(bed: &Testbed, arguments: &[&str]) -> Result<Ran> {
    let output = tokio::process::Command::from(bed.command(&bed.binary, arguments)).output().await?;
    let (out, errors) = (String::from_utf8(output.stdout)?, String::from_utf8(output.stderr)?);
    Ok(Ran { code: output.status.code().context("it was killed")?, out, errors })
}

async fn import(bed: &Testbed, sheet: &str, flags: &[&str]) -> Result<Ran> {
    std::fs::write(bed.directory().join("sheet.csv"), sheet)?;
    run(bed, &[&["import", "csv", "sheet.csv"], flags].concat()).await
}

/// Each reservation as `NAME FOR NETWORK VALUES`.
async fn reservations(bed: &Testbed) -> Result<Vec<String>> {
    let show = |one: &Value| {
        let [target, network] =
            [&one["spec"]["for"]["name"], &one["spec"]["network"]].map(|text| text.as_str().unwrap_or("-"));
        format!("{} {target} {network} {}", name_of(one), values_of([one]).join(" "))
    };
    Ok(bed.api.list("addressreservations", "").await?.iter().map(show).collect())
}

#[test]
fn an_rvtools_sheet_becomes_reservations_that_the_migrated_vms_get() -> Result<()> {
    with_berth(async |bed| {
        bed.add_pools([macs(10), blue_pool()]).await?;
        let sheet = "\u{feff}vNetwork\r\n\r\nVM;Template;NIC label;Network;Mac Address;IPv4 Address;IPv6 Address;Host\r\n\
            Orders DB;False;Network adapter 1;VM Network;00:50:56:AA:00:01;192.0.2.7;fe80::1;esx1\r\n\
            Orders DB;False;Network adapter 2;VM Network;00:50:56:AA:00:02;192.0.2.8, 169.254.1.1;;esx1\r\n;;;\r\n\
            off;False;Network adapter 1;VM Network;0050.56aa.0003;unknown;unknown;esx2\r\n\
            golden;True;Network adapter 1;VM Network;00:50:56:aa:00:04;;;esx2\r\n";
        let listed = import(bed, sheet, &[]).await?;
        assert!(
            listed.out.ends_with("3 to create, 0 to change, 0 unchanged. Add --apply to do this.\n"),
            "{}{}",
            listed.out,
            listed.errors
        );
        assert_eq!(reservations(bed).await?, [""; 0]);
        assert_eq!(import(bed, sheet, &["--apply"]).await?.code, 0);
        let expected = [
            "off off default/blue 00:50:56:aa:00:03",
            "orders-db orders-db default/blue 00:50:56:aa:00:01 192.0.2.7",
            "orders-db-2 orders-db default/blue 00:50:56:aa:00:02 192.0.2.8",
        ];
        assert_eq!(reservations(bed).await?, expected);
        let stored = bed.api.list("addressreservations", "").await?;
        assert_eq!(import(bed, sheet, &["--apply"]).await?.out, "0 created, 0 changed, 3 unchanged.\n");
        assert_eq!(bed.api.list("addressreservations", "").await?, stored);

        let corrected = "mac,vm,ip\n005056aa0002,orders-db,192.0.2.9\n005056aa0001,orders-db,";
        assert!(import(bed, corrected, &["--apply"]).await?.out.contains("192.0.2.9 (was 192.0.2.8)"));
        let migrated = bed.api.create(&vm("orders-db", &["net-0", "net-1"])).await?;
        assert_eq!(values_of([&migrated]), ["00:50:56:aa:00:01", "00:50:56:aa:00:02", "192.0.2.7", "192.0.2.9"]);
        audit(bed).await
    })
}

#[test]
fn a_sheet_that_could_be_misread_is_refused_and_picked_rows_keep_their_reservations() -> Result<()> {
    with_berth(async |bed| {
        bed.add_pool(&blue_pool()).await?;
        for (sheet, why) in [
            ("vm,network,where\ndb,blue,192.0.2.7", "row 2: \"192.0.2.7\" is in a column that is not read"),
            ("vm,ip,VM ID\ndb,192.0.2.7,vm-1\ndb,192.0.2.8,vm-2", "row 3: \"db\" and \"db\" in row 2 would both be"),
            ("vm,ip\nA B,192.0.2.7\na_b,192.0.2.8", "would both be named \"a-b\""),
        ] {
            let Ran { code, errors, .. } = import(bed, sheet, &["--apply"]).await?;
            assert!(code == 1 && errors.contains(why), "{errors}");
        }
        let rows = Vec::from_iter((0..12).map(|nth| format!("blue,spare {nth}\n")));
        for (rows, said) in [(rows.concat(), "12 created, 0 changed"), (sorted(rows).concat(), "0 created, 0 changed")]
        {
            assert!(import(bed, &format!("network,description\n{rows}"), &["--apply"]).await?.out.contains(said));
        }
        Ok(())
    })
}

#[test]
fn a_netbox_export_has_a_row_for_each_address() -> Result<()> {
    with_berth(async |bed| {
        bed.add_pools([blue_pool(), ip_pool("six", "2001:db8::/64", json!({}))]).await?;
        let sheet = "IP Address,VRF,Status,DNS name,Description,Interface,Parent\n\
            192.0.2.7/24,Global,Active,db.example,,eth0,db\n\
            2001:db8::7/64,Global,Active,,,eth0,db\n\
            192.0.2.20/24,Global,Reserved,,Printer,,\n\
            203.0.113.1/24,Global,Active,,,,\n";
        assert!(import(bed, sheet, &["--apply"]).await?.errors.contains("row 5: no IpPool has 203.0.113.1"));
        assert_eq!(import(bed, sheet, &["--apply", "--skip-unpooled"]).await?.code, 0);
        assert_eq!(
            reservations(bed).await?,
            ["db db default/blue 192.0.2.7 2001:db8::7", "ip-192-0-2-20 - default/blue 192.0.2.20"]
        );
        assert_eq!(values_of([&bed.api.create(&vm("db", &["n1"])).await?]), ["192.0.2.7", "2001:db8::7"]);
        Ok(())
    })
}

#[test]
fn every_bad_row_is_reported_by_number_and_nothing_changes() -> Result<()> {
    with_berth(async |bed| {
        bed.add_pool(&ip_pool("blue", "192.0.2.0/24", json!({"gateway": "192.0.2.1", "maxPerNamespace": 3}))).await?;
        bed.api.create(&vm_with_ip("there", "192.0.2.50")).await?;
        let rows = [
            (",good,blue,192.0.2.7,,", ""),
            (",a,blue,192.0.2.7,,", "192.0.2.7 is also in row 2"),
            (",b,blue,192.0.2.50,,", "192.0.2.50 is held by VirtualMachine \"there\""),
            (",c,blue,192.0.2.1,,", "192.0.2.1 is never given"),
            (",d,blue,192.0.2.300,,", "\"192.0.2.300\" is not an IP address"),
            (",e,blue,,5.05612E+11,", "\"5.05612E+11\" is not a MAC; a spreadsheet"),
            (",f,blue,192.0.2.9,,01/02/2027", "\"01/02/2027\" does not say which number is the month"),
            ("nowhere,g,,192.0.2.10,,", "there is no namespace \"nowhere\""),
            (",h,default/bleu,192.0.2.11,,", "192.0.2.11 is in no IpPool that serves \"default/bleu\""),
            (",i,DMZ,,02:aa:00:00:00:01,", "the network \"DMZ\" is not known here"),
            (",j,blue,192.0.2.12,,,192.0.2.13", "\"192.0.2.13\" is beyond the last column"),
            (",k,,,,", "it has no MAC and no address"),
            (",l,blue,192.0.2.14,,", ""),
            (",m,blue,192.0.2.15,,", "namespace \"default\" has all 3 values"),
        ];
        let sheet = format!("namespace,vm,network,ip,mac,expires\n{}", rows.map(|(row, _)| row).join("\n"));
        let Ran { code, errors, .. } = import(bed, &sheet, &["--apply"]).await?;
        for (number, (_, why)) in (2..).zip(rows) {
            assert_eq!(errors.contains(&format!("row {number}: {why}")), !why.is_empty(), "row {number}: {errors}");
        }
        assert_eq!((code, reservations(bed).await?.len()), (1, 0));
        Ok(())
    })
}

#[test]
fn an_export_reads_back_the_same_and_no_cell_of_it_is_a_formula() -> Result<()> {
    with_berth(async |bed| {
        bed.add_pools([macs(10), blue_pool()]).await?;
        assert_eq!(import(bed, &example("reservations.csv")?, &["--apply"]).await?.code, 0);
        for (nth, text) in ["=HYPERLINK(\"x\")", "'+1", "two\nlines; \"quoted\", é", "-"].into_iter().enumerate() {
            let spec = json!({"network": "blue", "description": text, "expires": "2999-01-01T00:00:00Z"});
            bed.api.create(&reservation(&format!("odd-{nth}"), spec)).await?;
        }
        let specs = async || {
            anyhow::Ok(Vec::from_iter(
                bed.api
                    .list("addressreservations", "")
                    .await?
                    .iter()
                    .map(|one| one["spec"].to_string().replace("default/", "")),
            ))
        };
        let (sheet, before) = (bed.berth(&["list", "-o", "csv"]).await?, specs().await?);
        assert!(sheet.contains("\"'=HYPERLINK(\"\"x\"\")\"") && !sheet.contains(",-"), "{sheet}");
        assert!(import(bed, &sheet, &["--apply"]).await?.out.starts_with("0 created, 0 changed"));
        bed.kubectl(&["delete", "reservations", "--all"], "").await?;
        assert_eq!(import(bed, &sheet, &["--apply"]).await?.code, 0);
        assert_eq!(specs().await?, before);

        let web = bed.api.create(&vm("plain", &["n1"])).await?;
        let sheet = bed.berth(&["list", "-o", "csv"]).await?;
        assert!(import(bed, &sheet, &["--apply"]).await?.out.contains("1 created, 0 changed"), "{sheet}");
        assert!(
            reservations(bed).await?.contains(&format!("plain plain default/blue {}", values_of([&web]).join(" ")))
        );
        Ok(())
    })
}

#[test]
fn adopting_fails_with_the_remedy_if_it_may_not_mark_the_guest() -> Result<()> {
    with_berth(async |bed| {
        let (vmi, _) = bed.start_guest(&bed.api.create(&vm("web", &["n1"])).await?).await?;
        bed.report(&vmi, &[("n1", "192.0.2.7")]).await?;
        bed.add_pool(&ip_pool("blue", "192.0.2.0/24", json!({}))).await?;
        let as_clerk = "kubectl create clusterrole reader --verb=get,list --resource='*.*'
            kubectl create clusterrole clerk --verb=patch --resource=virtualmachines.kubevirt.io
            for role in reader clerk; do kubectl create clusterrolebinding $role --clusterrole=$role --user=clerk; done
            kubectl config view --raw | sed 's/^  user:$/&\\n    as: clerk/' > clerk";
        bed.shell(as_clerk).await?;
        let adopt = async |flags| bed.shell(&format!("berth adopt --kubeconfig clerk {flags} || echo $?")).await;
        let is_allowed = async || {
            let printed = adopt("").await?;
            ensure!(printed.ends_with("Add --apply to do this.\n"), "{printed}");
            Ok(())
        };
        eventually("the clerk may adopt", is_allowed).await?;
        let printed = adopt("--apply").await?;
        let (_, rest) = printed.split_once("before it migrates, run: ").with_context(|| printed.clone())?;
        assert!(rest.ends_with("\n1 adopted, 0 in conflict.\n1\n"), "{printed}");
        bed.shell(rest.lines().next().unwrap_or_default()).await?;
        let target = launcher(&bed.api.reread(&vmi).await?.object()?);
        assert_eq!(ips_of(&bed.kubevirt().dry_run(&target).await?.object()?), ["192.0.2.7/24"]);
        Ok(())
    })
}

#[test]
fn adopting_writes_what_guests_use_into_their_vms_and_lists_each_conflict_first() -> Result<()> {
    with_berth(async |bed| {
        let apply = async |name: &str| {
            bed.kubectl(&["apply", "--server-side", "-f", "-"], &vm(name, &["default", "n1"]).to_string()).await
        };
        let mut guests = Vec::new();
        for (nth, (name, ips)) in [
            ("a", "192.0.2.7 fe80::1 172.17.0.1"),
            ("b", "192.0.2.8"),
            ("c", "192.0.2.8"),
            ("d", "192.0.2.50"),
            ("e", "192.0.2.9 192.0.2.10"),
        ]
        .into_iter()
        .enumerate()
        {
            apply(name).await?;
            let (vmi, launcher) = bed.start_guest(&bed.api.get("virtualmachines", "default", name).await?).await?;
            let interface = |name, last, ips: &str| json!({"name": name, "mac": format!("52:54:00:00:0{nth}:0{last}"), "ipAddresses": Vec::from_iter(ips.split(' '))});
            let status = json!({"phase": "Running", "interfaces": [interface("default", 1, "10.244.0.5"), interface("n1", 2, ips)]});
            guests.extend([bed.api.set_status(&vmi, status).await?, launcher]);
        }
        apply("stopped").await?;
        bed.add_pools([macs(10), ip_pool("blue", "192.0.2.0/24", json!({"duplicates": "Warn"}))]).await?;
        bed.api.create(&vm_with_ip("holder", "192.0.2.50")).await?;

        let before = bed.api.list("virtualmachines", "").await?;
        let Ran { code, out, .. } = run(bed, &["adopt"]).await?;
        let table = Vec::from_iter(out.split_whitespace()).join(" ");
        for line in [
            "default/a n1 52:54:00:00:00:02 adopt",
            "default/a n1 192.0.2.7 adopt",
            "default/a n1 172.17.0.1 skip no IpPool",
            "default/b n1 192.0.2.8 conflict default/c uses it too",
            "default/d n1 192.0.2.50 conflict 192.0.2.50 is held by VirtualMachine \"holder\"",
            "default/stopped - - skip the VM is not running",
            "default/e n1 192.0.2.10 conflict it is one of several",
            "11 to adopt, 5 in conflict.",
        ] {
            assert!(table.contains(line), "{line}: {out}");
        }
        let specs = |all: &[Value]| Vec::from_iter(all.iter().map(|vm| vm["spec"].clone()));
        assert_eq!((code, specs(&bed.api.list("virtualmachines", "").await?)), (1, specs(&before)));

        assert!(run(bed, &["adopt", "vm/a", "--apply"]).await?.out.ends_with("3 adopted, 0 in conflict.\n"));
        assert!(run(bed, &["adopt", "-A", "--apply"]).await?.out.ends_with("8 adopted, 5 in conflict.\n"));
        apply("a").await?;
        let now = bed.api.list("virtualmachines", "").await?;
        assert_eq!(
            (macs_of(&now[0]), ips_of(&now[0])),
            (vec!["52:54:00:00:00:01".into(), "52:54:00:00:00:02".into()], vec!["192.0.2.7/24".into()])
        );
        assert!(ips_of(&now[1]).is_empty() && now[0]["metadata"]["annotations"]["berth.dev/adopt"].is_null());
        for object in &guests {
            let now = bed.api.reread(object).await?.object()?;
            assert_eq!((&now["spec"], &now["status"]), (&object["spec"], &object["status"]));
            assert!(now == *object || now["metadata"]["annotations"] == json!({"berth.dev/ips": "{}"}), "{now}");
        }
        let target = launcher(&bed.api.reread(&guests[0]).await?.object()?);
        assert_eq!(ips_of(&bed.kubevirt().dry_run(&target).await?.object()?), ["192.0.2.7/24"]);
        assert!(run(bed, &["adopt", "vm/a"]).await?.out.ends_with("0 to adopt, 0 in conflict.\n"));
        bed.await_bound(&values_of(&now)).await
    })
}
