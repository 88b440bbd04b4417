//! The chart on managed clusters, as far as a plain API server can show it.

use crate::harness::*;

fn values_for(platform: &str) -> Result<Value> {
    Ok(serde_saphyr::from_str(&std::fs::read_to_string(
        root().join(format!("charts/berth/platforms/{platform}.yaml")),
    )?)?)
}

/// A pod from the template of one of Berth's controllers.
async fn pod_of(bed: &Testbed, kind: &str, name: &str) -> Result<Value> {
    let template = bed.api.get(kind, NAMESPACE, name).await?["spec"]["template"].take();
    Ok(within(NAMESPACE, merge(plain_pod(name), template)))
}

/// GKE's API servers have this in their admission configuration.
const LIMITED: &str = "
apiVersion: apiserver.config.k8s.io/v1
kind: AdmissionConfiguration
plugins:
  - name: ResourceQuota
    configuration:
      apiVersion: apiserver.config.k8s.io/v1
      kind: ResourceQuotaConfiguration
      limitedResources:
        - resource: pods
          matchScopes: [{scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical]}]
";

#[test]
fn with_gkes_values_the_webhook_is_on_an_open_port_and_the_route_agent_is_admitted() -> Result<()> {
    let files = Scratch::new()?;
    std::fs::write(files.path().join("admission"), LIMITED)?;
    let flag = format!("--admission-control-config-file={}", files.path().join("admission").display());
    on_own_cluster(Setup { controllers: true, api_server_flags: vec![flag], ..Setup::default() }, async |bed| {
        bed.release("install", &quick(Nodes::values())).await?;
        let agent = pod_of(bed, "daemonsets", "berth-routes").await?;
        bed.api.dry_run(&agent).await?.refused(500, "insufficient quota to match these scopes")?;
        bed.release("upgrade", &quick(merge(Nodes::values(), values_for("gke")?))).await?;
        eventually("the agent is admitted", async || bed.api.dry_run(&agent).await?.object()).await?;
        assert_eq!(bed.start_webhook().await?.port("https")?.port(), 10250);
        Ok(())
    })
}

#[test]
fn with_another_cni_on_eks_the_webhook_serves_from_the_hosts_network() -> Result<()> {
    with_values(merge(values_for("eks-other-cni")?, json!({"webhook": {"replicas": 2}})), async |bed| {
        let pod = bed.api.dry_run(&pod_of(bed, "deployments", "berth-webhook").await?).await?.object()?;
        let ports = items(&pod["spec"]["containers"][0]["ports"])?;
        assert_eq!(Value::from_iter(ports.iter().map(|port| port["hostPort"].clone())), json!([9464, 9467]));
        // On two nodes, no third pod could be scheduled.
        let deployment = bed.api.get("deployments", NAMESPACE, "berth-webhook").await?;
        assert_eq!(deployment["spec"]["strategy"]["rollingUpdate"]["maxUnavailable"], 1);
        Ok(())
    })
}

#[test]
fn with_openshifts_values_its_kubevirt_starts_a_vm_with_its_address() -> Result<()> {
    with_values(values_for("openshift")?, async |bed| {
        bed.add_pools([macs(10), blue_pool()]).await?;
        let web = bed.api.create(&vm("web", &["n1"])).await?;
        let kubevirt = bed.api.as_user("system:serviceaccount:openshift-cnv:kubevirt-controller");
        let started = kubevirt.create(&launcher(&kubevirt.create(&vmi_of(&web)).await?)).await?;
        assert_eq!(values_of([&started]), values_of([&web]));
        for name in ["berth-webhook", "berth-reconciler"] {
            assert!(!pod_of(bed, "deployments", name).await?.to_string().contains("runAsUser"));
        }
        Ok(())
    })
}

#[test]
fn the_notes_warn_of_another_ippools_and_of_kubevirt_in_another_namespace() -> Result<()> {
    on_own_cluster(Setup { crds: &[], ..Setup::default() }, async |bed| {
        assert!(!bed.release("install", &json!({})).await?.contains("WARNING"));
        bed.install_crds(&["whereabouts", "kubevirts"]).await?;
        bed.api.create(&object("kubevirts", "kubevirt", json!({}))?).await?;
        let warned = async || {
            let notes = bed.release("upgrade", &json!({})).await?;
            let names = "  kubectl get ippools.berth.dev\n  kubectl get ippools.whereabouts.cni.cncf.io\n";
            let user = "--set 'kubevirt.users={system:serviceaccount:default:kubevirt-controller}'";
            ensure!(notes.contains(names) && notes.contains(user), "{notes}");
            Ok(())
        };
        eventually("the notes warn", warned).await
    })
}

#[test]
fn no_text_of_berths_gives_kubectl_the_name_that_other_projects_have_too() -> Result<()> {
    let places = ["README.md", "docs", "charts", "crates", "examples", "certs", "xtask/src"];
    let mut grep = std::process::Command::new("grep");
    let found = grep.args(["-rIiE", r"kubectl .*[ ,]ippools?\b"]).args(places).current_dir(root()).output()?;
    let lines = String::from_utf8(found.stdout)?;
    assert!(lines.contains("ippools.berth.dev"), "{lines}");
    let is_bare = |line: &&str| {
        let line = line.to_lowercase();
        let words = line.split("kubectl ").skip(1).flat_map(|command| command.split([' ', ',', '/', '`']));
        let is_warning = line.contains("may now");
        words.into_iter().any(|word| word == "ippool" || word == "ippools") && !is_warning
    };
    assert_eq!(Vec::from_iter(lines.lines().filter(is_bare)), [""; 0]);
    Ok(())
}
