//! `berth explain`, and what a tenant sees without the right to read Blocks.

use berth_testbed::capi::{ZONES, lone_machine, machine_pool};
use berth_testbed::tenant::replica_set;

use crate::harness::*;

fn save(bed: &Testbed, name: &str, objects: &[Value]) -> Result<()> {
    Ok(std::fs::write(
        bed.directory().join(name),
        Vec::from_iter(objects.iter().map(Value::to_string)).join("\n---\n"),
    )?)
}

/// Each part as `INTERFACE VALUE POOL REASON [OTHER:REASON]...`.
fn brief(explanation: &Value) -> Result<Vec<String>> {
    let part = |part: &Value| {
        let values =
            items(&part["values"])?.iter().map(|row| format!("{} {} {}", row["value"], row["pool"], row["reason"]));
        let others = items(&part["otherPools"])?.iter().map(|row| format!("{}:{}", row["pool"], row["reason"]));
        let none = part["whyNone"]["reason"].as_str().map(String::from);
        Ok(Vec::from_iter([part["interface"].to_string()].into_iter().chain(values).chain(none).chain(others))
            .join(" ")
            .replace('"', ""))
    };
    items(&explanation["parts"])?.iter().map(part).collect()
}

async fn explained(bed: &Testbed, arguments: &str) -> Result<Vec<Value>> {
    let printed = bed.shell(&format!("berth explain {arguments} -o json 2>/dev/null || test $? = 1")).await?;
    Ok(items(&serde_json::from_str::<Value>(&printed)?["explanations"])?.to_vec())
}

#[test]
fn a_manifest_gets_what_explain_says_and_nothing_is_held_meanwhile() -> Result<()> {
    with_berth(async |bed| {
        bed.api.create(&static_network("blue")).await?;
        let one = |name, ip, more| ip_pool(name, ip, merge(json!({"prefix": 24}), more));
        bed.add_pools([
            macs(1),
            one("first", "192.0.2.7", json!({"priority": 1})),
            one("second", "192.0.2.8", json!({})),
            one("chosen", "192.0.2.9", json!({"selector": {"matchLabels": {"tier": "db"}}})),
            one("red", "198.51.100.7", json!({"networks": ["default/red"]})),
        ])
        .await?;
        await_dry_run(bed, &vm("web", &["n1"]), "the pools serve", |tried| values_of([tried]).len() == 2).await?;
        save(
            bed,
            "all.yaml",
            &[vm("web", &["n1"]), vm("bare", &[]), merge(replica_set("job", 1, "blue"), json!({"kind": "Deployment"}))],
        )?;
        let all = explained(bed, "-f all.yaml").await?;
        let address = "192.0.2.7/24 first Picked second:Priority chosen:Selector red:Network";
        assert_eq!(brief(&all[0])?, ["n1 02:b7:00:00:00:00 default Picked".to_owned(), format!("n1 {address}")]);
        assert_eq!(brief(&all[1])?, ["null NoInterfaces"]);
        assert_eq!(brief(&all[2])?, ["net1 NoPool default:NotNamed".to_owned(), format!("net1 {address}")]);
        assert_eq!(bed.lines().await?, []);

        let web = bed.api.create(&vm("web", &["n1"])).await?;
        assert_eq!(values_of([&web]), ["02:b7:00:00:00:00", "192.0.2.7"]);
        let launcher = format!("pod/{}", name_of(&bed.start_guest(&web).await?.1));
        for arguments in ["vm/web", "vmi web", &launcher, "-f all.yaml"] {
            let parts = brief(&explained(bed, arguments).await?[0])?;
            assert_eq!(
                parts[1], "n1 192.0.2.7/24 first Held second:NotNeeded chosen:Selector red:Network",
                "{arguments}"
            );
        }
        // An apply removes what the last one had.
        save(bed, "picky.yaml", &[annotated(vm("picky", &["n1"]), "berth.dev/mac-pool", "none")])?;
        bed.kubectl(&["apply", "-f", "picky.yaml"], "").await?;
        save(bed, "picky.yaml", &[vm("picky", &["n1"])])?;
        assert_eq!(brief(&explained(bed, "-f picky.yaml").await?[0])?[0], "n1 Existing default:Full");
        bed.api.delete(&vm("picky", &[])).await?;

        save(bed, "next.yaml", &[vm("next", &["n1"])])?;
        bed.await_bound(&values_of([&web])).await?;
        let same = async || {
            let (refusal, printed) = (
                bed.api.dry_run(&vm("next", &["n1"])).await?,
                bed.shell("berth explain -f next.yaml || echo $?").await?,
            );
            let (_, reason) = refusal.message().split_once("denied the request: ").context("it is admitted")?;
            ensure!(
                printed.contains(&format!("would be refused: {reason}\n")) && printed.ends_with("\n1\n"),
                "{printed}"
            );
            Ok(())
        };
        eventually("the refusal is the webhook's own", same).await?;
        let pod = "kind: Pod\napiVersion: v1\nmetadata: {name: a}\nspec: {containers: [{name: a, image: a}]}";
        let unseen = bed.shell(&format!("berth explain -n kube-system -f - <<EOF || echo $?\n{pod}\nEOF")).await?;
        assert!(unseen.contains("Berth does not see the namespace") && unseen.ends_with("\n2\n"), "{unseen}");
        Ok(())
    })
}

#[test]
fn a_machine_deployment_is_explained_by_one_of_its_machines() -> Result<()> {
    with_berth(async |bed| {
        bed.add_pool(&machine_pool(json!({}))).await?;
        let worker = lone_machine(&bed.add_cluster("v1beta2", "prod", &ZONES[..1]).await?, "workers");
        let spec = json!({"template": {"spec": worker["spec"]}});
        save(bed, "workers.yaml", &[merge(worker, json!({"kind": "MachineDeployment", "spec": spec}))])?;
        let placed = async || {
            let printed = bed.shell("berth explain -f workers.yaml").await?;
            ensure!(printed.contains(r#"zone-a from DomainPool "zones": chose "zone-a", which"#), "{printed}");
            Ok(())
        };
        eventually("the Machine would be placed", placed).await
    })
}

#[test]
fn a_tenant_sees_its_own_objects_values_and_quota_and_nobody_elses() -> Result<()> {
    with_berth(async |bed| {
        let (tenant, other) = (bed.tenant("own").await?, bed.tenant("other").await?);
        let secret = json!({"networks": ["other/private"], "namespaceSelector": {"matchLabels": {"tenant": "other"}}});
        let shared = ip_pool("blue", "192.0.2.0/24", json!({"maxPerNamespace": 5}));
        bed.add_pools([shared, ip_pool("secret", "198.51.100.0/24", secret)]).await?;
        let (web, theirs) = (
            tenant.create(&labelled(vm("web", &["n1"]), "app", "web")).await?,
            other.create(&vm("theirs", &["n1"])).await?,
        );
        let all = [web, theirs, tenant.create(&pod("job", "blue")).await?];
        bed.await_bound(&values_of(&all)).await?;
        assert!(bed.shell("berth explain -n own vm/web").await?.contains(r#"not IpPool "secret""#));

        let mut config: Value =
            serde_json::from_str(&bed.kubectl(&["config", "view", "--raw", "-o", "json"], "").await?)?;
        (config["users"][0]["user"]["as"], config["contexts"][0]["context"]["namespace"]) =
            (json!("own"), json!("own"));
        save(bed, "own", &[config])?;
        let run = async |command: &str| bed.shell(&format!("export KUBECONFIG=own; {command} || echo exit $?")).await;
        assert!(run("kubectl get blocks").await?.contains("Forbidden"));
        let [mine, theirs, _] = &values_of(&all)[..] else { anyhow::bail!("{all:?}") };
        for (command, expected) in [
            ("berth explain vm/web", r#"from IpPool "blue""#),
            ("berth explain vm/web", "IpPools not listed: 1"),
            ("berth list", "Pod/own/job"),
            ("berth list -l app=web --no-headers 2>/dev/null | wc -l", "1\n"),
            (&format!("berth who {mine}"), "VirtualMachine/own/web"),
            ("berth who vm/web", mine),
            (&format!("berth who {theirs}"), "Nobody in the namespace \"own\" holds"),
            ("berth status -o csv 2>/dev/null | cut -d, -f1,11,12", "POOL,HELD,QUOTA\nIpPool/blue,2,5\n"),
            ("berth list -A", "exit 2"),
            ("berth list -n other", "you may neither list pools and Blocks"),
            ("berth explain -n other vm/web", "forbidden"),
        ] {
            let printed = run(command).await?;
            assert!(
                printed.contains(expected) && !printed.contains("theirs") && !printed.contains("secret"),
                "{command}: {printed}"
            );
        }
        Ok(())
    })
}
