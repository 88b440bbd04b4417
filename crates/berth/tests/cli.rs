//! The command line, without a cluster.
#![cfg(test)]

use std::process::Command;

/// The exit code, and all that the command printed.
fn berth(arguments: &str) -> (Option<i32>, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_berth"));
    let output = command.args(arguments.split(' ')).env_clear().env("KUBECONFIG", "/nonexistent").output().unwrap();
    (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn a_mistake_is_named() {
    for (arguments, reason) in [
        ("reconciler --hold 60", "write a time such as 90s"),
        ("webhook --listen 9443", "expected an address and a port"),
        ("webhook --tls-cert tls.crt", "--tls-key"),
        ("reconciler", "berth: cannot find a cluster"),
        ("status", "berth: cannot find a cluster"),
        ("who 02:b7", r#""02:b7" is neither a MAC nor an IP address"#),
    ] {
        let (code, text) = berth(arguments);
        assert!(code == Some(2) && text.contains(reason), "{arguments}: {text}");
    }
}

#[test]
fn broken_yaml_is_named_by_line_and_cause_and_is_not_quoted() {
    let file = format!("{}/broken.yaml", env!("CARGO_TARGET_TMPDIR"));
    std::fs::write(&file, "users:\n- user: {token: hunter2}\n  name:\n\tfirst: a\n").unwrap();
    for arguments in [&["explain", "-f", &file][..], &["status", "--kubeconfig", &file], &["status"]] {
        let mut command = Command::new(env!("CARGO_BIN_EXE_berth"));
        let output = command.args(arguments).env_clear().env("KUBECONFIG", &file).output().unwrap();
        let text = String::from_utf8(output.stderr).unwrap();
        let is_plain = !text.contains("hunter2") && !text.contains(r"\u000a");
        assert!(text.contains("line 4") && text.contains("tabs") && is_plain, "{arguments:?}: {text}");
    }
}

#[test]
fn bash_completes_a_command() {
    let script =
        berth("completions bash").1 + "\nCOMP_WORDS=(berth au); COMP_CWORD=1; _berth berth au berth; echo $COMPREPLY";
    let output = Command::new("bash").args(["-c", &script]).output().unwrap();
    assert_eq!(String::from_utf8(output.stdout).unwrap(), "audit\n");
}
