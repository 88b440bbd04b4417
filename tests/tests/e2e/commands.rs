//! The operator's commands.

use crate::harness::*;

/// The exit code, and what the command printed on both streams.
async fn run(bed: &Testbed, arguments: &str) -> Result<(i32, String, String)> {
    let output = tokio::process::Command::from(bed.command(&bed.binary, &arguments.split(' ').collect::<Vec<_>>()))
        .output()
        .await?;
    Ok((output.status.code().unwrap(), String::from_utf8(output.stdout)?, String::from_utf8(output.stderr)?))
}

async fn column(bed: &Testbed, arguments: &str, list: &str, field: &str) -> Result<Vec<String>> {
    let json: Value = serde_json::from_str(&run(bed, &format!("{arguments} -o json")).await?.1)?;
    Ok(items(&json[list])?.iter().map(|row| row[field].as_str().unwrap().to_owned()).collect())
}

const TYPED_POOLS: &str = "\u{feff}apiVersion: berth.dev/v1\r
kind: MacPool\r
metadata: {name: default}\r
spec: {ranges: [02-B7-00-00-00-00 - 02-B7-00-00-00-03]}\r
---\r
apiVersion: berth.dev/v1\r
kind: IpPool\r
metadata: {name: blue}\r
spec: {ranges: [' 192.0.2.77/24'], exclude: [192.0.2.1 - 192.0.2.253], networks: [default/blue]}\r
---\r
apiVersion: berth.dev/v1\r
kind: IpPool\r
metadata: {name: six}\r
spec: {ranges: ['2001:0DB8:0000:0000:0000:0000:0000:000A-2001:db8::a'], prefix: 64, networks: [default/blue]}\r
";

/// Fills the ledger with four bound entries. Returns the pod that has the one outside every pool.
async fn four_bound(bed: &Testbed) -> Result<Value> {
    bed.kubectl(&["apply", "-f", "-"], TYPED_POOLS).await?;
    bed.kubectl(&["wait", "--for=condition=Ready", "macpools,ippools", "--all"], "").await?;
    let web = bed.api.create(&vm("web", &["n1"])).await?;
    let odd = pod("odd", r#"[{"name": "red", "interface": "\u001b[2J", "mac": "0a:00:00:00:00:01"}]"#);
    let odd = bed.api.create(&odd).await?;
    bed.await_bound(&values_of([&web, &odd])).await.map(|()| odd)
}

/// The same, and an entry that stays pending because the reconciler is stopped.
async fn four_bound_and_one_pending(bed: &Testbed) -> Result<Value> {
    let odd = four_bound(bed).await?;
    bed.stop_leader().await?;
    bed.api.try_create(&doomed(vm("typo", &["default"]))).await?.refused(422, "metadata.labels").map(|()| odd)
}

#[test]
fn a_command_says_what_the_cluster_lacks() -> Result<()> {
    on_own_cluster(Setup { crds: &[], ..Setup::default() }, async |bed| {
        for (arguments, reason) in
            [("status", "does not have Berth's CRDs"), ("import kubemacpool", "is KubeMacPool installed?")]
        {
            let (code, _, error) = run(bed, arguments).await?;
            assert!(code == 2 && error.contains(reason), "{error}");
        }
        Ok(())
    })
}

#[test]
fn status_shows_how_full_each_pool_is_also_as_a_kubectl_plugin() -> Result<()> {
    with_berth(async |bed| {
        four_bound_and_one_pending(bed).await?;
        let mut plugin = bed.command(&tools::path("kubectl")?, &["berth", "status"]);
        plugin.env("PATH", bed.binary.parent().unwrap());
        let status = output(plugin, "").await?;
        let expected = "\
POOL             READY  SIZE  FREE  PENDING  BOUND  OUTSIDE  USED                         SUBNET         GATEWAY
MacPool/default  yes    4     2     1        1      0        [##########..........]  50%  -              -
IpPool/blue      yes    1     0     0        1      0        [####################] 100%  192.0.2.0/24   -
";
        assert!(status.starts_with(expected), "{status}");
        assert_eq!(column(bed, "status", "pools", "free").await?, ["2", "0", "0"]);
        Ok(())
    })
}

#[test]
fn list_filters_by_pool_state_and_namespace() -> Result<()> {
    with_berth(async |bed| {
        four_bound_and_one_pending(bed).await?;
        for (arguments, holders) in
            [("list --pool default", &["web", "typo"][..]), ("list --state pending", &["typo"]), ("list -n other", &[])]
        {
            assert_eq!(column(bed, arguments, "entries", "name").await?, holders, "{arguments}");
        }
        let unknown = (2, String::new(), "berth: there is no pool \"bleu\"; did you mean \"blue\"?\n".into());
        assert_eq!(run(bed, "list --pool bleu").await?, unknown);
        Ok(())
    })
}

#[test]
fn list_escapes_control_characters() -> Result<()> {
    with_berth(async |bed| {
        four_bound(bed).await?;
        let table = run(bed, "list").await?.1;
        assert!(table.contains(r"\u{1b}[2J") && !table.contains('\u{1b}'), "{table}");
        Ok(())
    })
}

#[test]
fn who_names_the_holder_of_a_value_in_any_spelling_or_says_that_there_is_none() -> Result<()> {
    with_berth(async |bed| {
        four_bound(bed).await?;
        for value in ["02B7.0000.0000", "2001:0DB8:0:0::A/64", "::ffff:192.0.2.254"] {
            assert_eq!(column(bed, &format!("who {value}"), "entries", "name").await?, ["web"], "{value}");
        }
        let nobody =
            (1, "Nobody holds 192.0.2.9. It lies in IpPool \"blue\". It is excluded there.\n".into(), String::new());
        assert_eq!(run(bed, "who 192.0.2.9").await?, nobody);
        Ok(())
    })
}

#[test]
fn audit_passes_a_ledger_that_equals_the_objects() -> Result<()> {
    with_berth(async |bed| {
        four_bound(bed).await?;
        assert_eq!(bed.berth(&["audit"]).await?, "No duplicates, leaks or unrecorded values. Entries: 4.\n");
        Ok(())
    })
}

#[test]
fn audit_finds_duplicates_leaks_and_unrecorded_values_but_not_what_the_reconciler_mends() -> Result<()> {
    with_berth(async |bed| {
        bed.api.delete(&four_bound_and_one_pending(bed).await?).await?;
        bed.api.create(&within("kube-system", vm_with_mac("twin", &mac(0)))).await?;
        let problems = column(bed, "audit --settle 1s", "findings", "problem").await?;
        assert_eq!(problems, ["duplicate", "leak", "leak", "unrecorded"]);
        bed.start_pods().await?;
        let (code, table, _) = run(bed, "audit").await?;
        let row = "duplicate  02:b7:00:00:00:00  mac    VirtualMachine/default/web, VirtualMachine/kube-system/twin";
        assert_eq!((code, table.lines().skip(1).collect::<Vec<_>>()), (1, vec![row]));
        Ok(())
    })
}

#[test]
fn the_commands_take_kubectls_flags() -> Result<()> {
    with_berth(async |bed| {
        let odd = four_bound(bed).await?;
        bed.api.patch(&odd, &labelled(json!({}), "app", "odd")).await?;
        bed.kubectl(&["label", "ippools.berth.dev/six", "family=six"], "").await?;
        let context = bed.kubectl(&["config", "current-context"], "").await?;
        for (command, expected) in [
            (&*format!("--context {} list --no-headers | wc -l", context.trim()), "4\n"),
            ("--context absent list || true", "berth: cannot find a cluster"),
            ("list --context absent || true", "berth: cannot find a cluster"),
            ("-n other list --no-headers 2>/dev/null | wc -l", "0\n"),
            ("-n other list -A --no-headers | wc -l", "4\n"),
            ("list -l 'app in (odd)' --no-headers | cut -d' ' -f1", "0a:00:00:00:00:01\n"),
            ("list -l '!app' --no-headers | wc -l", "3\n"),
            ("list -l 'app in' || true", "berth: cannot list each VirtualMachine with the labels"),
            ("list -o wide | grep -c -e UID -e '  yes$'", "2\n"),
            ("list -o yaml --pool six", "---\nentries:\n- kind: VirtualMachine\n"),
            ("status -l family=six -o csv --no-headers", "IpPool/six,yes,1,0,0,1,0,"),
            ("status ippool/blue --no-headers | cut -d' ' -f1", "IpPool/blue\n"),
            ("status blue | tail -n 2", "NAMESPACE  HELD  QUOTA\ndefault    1     -\n"),
            ("who vm web -n other -A --no-headers | wc -l", "3\n"),
            ("list --pool IpPool/six --no-headers | wc -l", "1\n"),
            ("report -n default || true", "berth: a report shows every namespace"),
            ("status bleu || true", "berth: there is no pool \"bleu\"; did you mean \"blue\"?\n"),
            ("audit -o yaml", "---\nentries: 4\nfindings: []\n"),
            ("version", "Client:  0.1.0\nCluster: 0.1.0\n"),
        ] {
            let printed = bed.shell(&format!("berth {command}")).await?;
            assert!(printed.starts_with(expected), "{command}: {printed}");
        }
        Ok(())
    })
}

#[test]
fn who_takes_an_object_and_tells_apart_what_nobody_uses() -> Result<()> {
    with_berth(async |bed| {
        let spec = json!({
            "gateway": "192.0.2.1", "dns": {"servers": ["192.0.2.53"]},
            "exclude": ["192.0.2.2"], "requestOnly": ["192.0.2.3"],
        });
        bed.add_pool(&ip_pool("blue", "192.0.2.0/24", spec)).await?;
        let web = bed.api.create(&vm_with_ip("web", "192.0.2.10")).await?;
        bed.api
            .create(&reservation("db", json!({"ips": ["192.0.2.9"], "for": {"kind": "VirtualMachine", "name": "db"}})))
            .await?;
        let launcher = format!("pod/{}", name_of(&bed.start_guest(&web).await?.1));
        bed.await_bound(&["192.0.2.9", "192.0.2.10"]).await?;
        for object in ["vm/web", "vmi web", &launcher, &format!("{launcher} -n other -A"), "vm/db"] {
            let value = if object == "vm/db" { "192.0.2.9" } else { "192.0.2.10" };
            assert_eq!(column(bed, &format!("who {object}"), "entries", "value").await?, [value], "{object}");
        }
        assert_eq!(run(bed, "who pod/web").await?.0, 1);
        for (value, code, status, words) in [
            ("192.0.2.10", 0, "bound", "VirtualMachine/default/web"),
            ("192.0.2.9", 0, "reserved", "is reserved for VirtualMachine/db"),
            ("192.0.2.1", 1, "gateway", r#"It is the gateway of IpPool "blue"."#),
            ("192.0.2.2", 1, "excluded", "It is excluded"),
            ("192.0.2.3", 1, "request-only", "only on request"),
            ("192.0.2.4", 1, "free", "It is free."),
            ("192.0.2.53", 1, "infrastructure", "a DNS server"),
            ("192.0.2.255", 1, "network-or-broadcast", "the broadcast address"),
            ("192.0.3.1", 1, "no-pool", "It lies in no pool."),
        ] {
            let ((ended, text, _), json) =
                (run(bed, &format!("who {value}")).await?, run(bed, &format!("who {value} -o json")).await?.1);
            assert!(
                ended == code && text.contains(words) && serde_json::from_str::<Value>(&json)?["status"] == status,
                "{text}{json}"
            );
        }
        Ok(())
    })
}

#[test]
fn a_watch_prints_each_row_that_changes() -> Result<()> {
    with_berth(async |bed| {
        bed.add_pool(&macs(1)).await?;
        let watch =
            |command| Process::start(&mut bed.command(&bed.binary, &[command, "-w"]), bed.directory().join(command));
        let (list, status) = (watch("list")?, watch("status")?);
        let shows = async |process: &Process, words: &str| {
            let printed = async || {
                let last =
                    Vec::from_iter(process.logged()?.lines().last().unwrap_or_default().split_whitespace()).join(" ");
                ensure!(last.starts_with(words), "it has printed {}", process.logged()?);
                Ok(())
            };
            eventually(&format!("the last line is {words}"), printed).await
        };
        shows(&list, "No entries.").await?;
        let web = bed.api.create(&vm("web", &["default"])).await?;
        shows(&list, "02:b7:00:00:00:00 bound VirtualMachine/default/web").await?;
        shows(&status, "MacPool/default yes 1 0 0 1").await?;
        bed.api.delete(&web).await?;
        shows(&list, "02:b7:00:00:00:00 removed VirtualMachine/default/web").await?;
        shows(&status, "MacPool/default yes 1 1 0 0").await?;
        assert_eq!(list.logged()?.matches("HOLDER").count(), 1);
        Ok(())
    })
}

#[test]
fn the_audits_wait_shows_on_a_terminal_and_only_there() -> Result<()> {
    needing(&["script"], || {
        with_berth(async |bed| {
            four_bound_and_one_pending(bed).await?;
            let terminal = bed.shell("script -qc 'berth audit --settle 6s' /dev/null").await?;
            let shown = terminal.split("\r\u{1b}[KWaiting for findings to settle, 1 left: ").skip(1);
            assert!(shown.filter(|rest| rest.ends_with(" of 6 s")).count() > 1, "{terminal:?}");
            assert!(terminal.contains(" s\r\u{1b}[KPROBLEM"), "{terminal:?}");
            assert!(!run(bed, "audit --settle 2s").await?.2.contains(['\r', '\u{1b}']));
            Ok(())
        })
    })
}
