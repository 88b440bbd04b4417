use std::collections::BTreeSet;
use std::time::Duration;

use crate::testing::*;
use crate::*;

const HOLD: Duration = Duration::from_secs(60);
const MAC: &str = "02:00:00:00:00:0a";

fn desk() -> Desk {
    Desk::new([macs("a", MAC)])
}

/// The workload, stored now under this name.
fn store(desk: &mut Desk, mut workload: Workload, name: &str) -> Sighting {
    let version = desk.next();
    let uid = Text::from(format!("uid-{version}"));
    let generate_name = if let Name::Prefix(prefix) = &workload.holder.name { Some(prefix.clone()) } else { None };
    (workload.holder.name, workload.holder.uid) = (Name::Exact(name.into()), Some(uid.clone()));
    Sighting { generate_name, ..Sighting::new(Kind::VM, uid, Version(version), workload) }
}

impl Desk {
    fn mark(&self) -> Option<Mark> {
        Some(self.index.mark(self.now))
    }

    fn judge(&mut self, sightings: &[&Sighting], read: Option<Mark>) -> String {
        self.judge_guest(sightings, read, None)
    }

    /// Judges the VM `web`, which has run if it is known when it `changed`. Stores the verdict, and returns it in words.
    fn judge_guest(&mut self, sightings: &[&Sighting], read: Option<Mark>, changed: Option<Moment>) -> String {
        self.judge_holder(&HolderKey::new(Kind::VM, "default", "web"), sightings, read, changed)
    }

    fn verdict(
        &mut self,
        key: &HolderKey,
        sightings: &[&Sighting],
        read: Option<Mark>,
        changed: Option<Moment>,
    ) -> Verdict {
        judge(Case {
            key,
            sightings,
            read,
            changed: changed.unwrap_or_default(),
            ran: changed.is_some(),
            addressed: false,
            busy: &BTreeSet::new(),
            nonce: Nonce(self.next()),
            namespace: &Labels::default(),
            catalog: &self.catalog,
            index: &self.index,
            hold: HOLD,
            now: self.now,
            time: 0,
        })
    }

    fn judge_holder(
        &mut self,
        key: &HolderKey,
        sightings: &[&Sighting],
        read: Option<Mark>,
        changed: Option<Moment>,
    ) -> String {
        let verdict = self.verdict(key, sightings, read, changed);
        for action in &verdict.actions {
            if action.settles {
                self.index.settle(&action.value, action.entry.nonce);
            }
            self.write(&action.block(), &action.change);
        }
        let actions = verdict.actions.iter().map(|action| format!("{:?}", action.reason));
        let wait = verdict.again.map(|again| format!("wait until {}", again.0 / 1000));
        actions.chain(verdict.look.then(|| "look".to_owned())).chain(wait).collect::<Vec<_>>().join(", ")
    }
}

#[test]
fn a_rollback_needs_the_hold_to_end_and_a_read_that_began_after_that() {
    let mut desk = desk();
    desk.create(&vm("web")).unwrap();
    let early = desk.mark();
    assert_eq!(desk.judge(&[], early), "wait until 60");
    desk.now = desk.now + HOLD;
    assert_eq!([desk.judge(&[], None), desk.judge(&[], early)], ["look", "look"]);

    // A retry starts the hold again, even if it comes between the read and the write.
    let before_retry = desk.mark();
    desk.create(&vm("web")).unwrap();
    assert_eq!(desk.judge(&[], before_retry), "wait until 120");
    desk.now = desk.now + HOLD;
    assert_eq!(desk.judge(&[], desk.mark()), "RollBack");
}

#[test]
fn only_an_entry_that_one_create_picked_is_released_before_its_hold_ends() {
    let mut supplied = vm("web");
    supplied.interfaces[0].mac = MacField::Set(MAC.parse().unwrap());
    for (tries, on_delete) in
        [(vec![vm("web")], "Release"), (vec![vm("web"); 2], "wait until 60"), (vec![supplied], "wait until 60")]
    {
        let mut desk = desk();
        let admitted = tries.iter().map(|new| desk.admit(new, None).unwrap()).reduce(|_, last| last).unwrap();
        let web = store(&mut desk, admitted, "web");
        assert_eq!([desk.judge(&[&web], desk.mark()), desk.judge(&[&web], None)], ["Confirm", ""]);
        assert_eq!(desk.judge(&[], desk.mark()), on_delete);
    }
}

#[test]
fn a_value_that_a_guest_gave_up_waits_a_hold_from_then_even_if_it_was_never_confirmed() {
    for (confirmed, end) in [(true, "Release"), (false, "RollBack")] {
        let mut desk = desk();
        let admitted = desk.admit(&vm("web"), None).unwrap();
        let web = store(&mut desk, admitted, "web");
        if confirmed {
            assert_eq!(desk.judge(&[&web], desk.mark()), "Confirm");
        }
        desk.now = desk.now + HOLD;
        let (stripped, changed) = (Sighting { carried: Box::default(), ..web }, Some(desk.now));
        assert_eq!(desk.judge_guest(&[&stripped], desk.mark(), changed), "wait until 120");
        desk.now = desk.now + HOLD;
        assert_eq!(desk.judge_guest(&[&stripped], desk.mark(), changed), end);
    }
}

#[test]
fn a_dead_namesake_confirms_nothing() {
    let (mut desk, mut old) = (desk(), vm("web"));
    old.interfaces[0].mac = MacField::Set(MAC.parse().unwrap());
    // Its version says nothing about a Block's.
    let dead = Sighting { version: Version(u64::MAX), ..store(&mut desk, old, "web") };
    desk.create(&vm("web")).unwrap();
    assert_eq!([desk.judge(&[&dead], None), desk.judge(&[], desk.mark())], ["look", "wait until 60"]);
}

#[test]
fn a_nameless_entry_passes_to_the_object_that_carries_its_value() {
    let mut desk = desk();
    let admitted = desk.admit(&vm("w*"), None).unwrap();
    let web = store(&mut desk, admitted, "web");
    assert_eq!([desk.judge(&[&web], None), desk.judge(&[&web], desk.mark())], ["look", "Confirm"]);
    assert_eq!(desk.index.lines().map(|line| &line.entry.holder).collect::<Vec<_>>(), [&web.holder]);
}

#[test]
fn a_nameless_entry_gets_one_more_hold_if_a_guest_may_have_given_its_value_up() {
    let cases = [(Role::Guest, "web", true), (Role::Guest, "db", false), (Role::Spec, "web", false)];
    for (role, name, waits) in cases {
        let (mut desk, key) = (desk(), vm("w*").holder.key());
        let admitted = desk.admit(&vm("w*"), None).unwrap();
        let stripped = Sighting { role, carried: Box::default(), ..store(&mut desk, admitted, name) };
        desk.now = desk.now + HOLD;
        if waits {
            assert_eq!(desk.judge_holder(&key, &[&stripped], desk.mark(), None), "Note");
            assert_eq!(desk.judge_holder(&key, &[&stripped], desk.mark(), None), "wait until 120");
            desk.now = desk.now + HOLD;
        }
        assert_eq!(desk.judge_holder(&key, &[&stripped], desk.mark(), None), "RollBack");
    }
}

#[test]
fn a_nameless_entry_stays_until_the_vmi_that_has_its_value_is_recorded() {
    let (mut desk, key) = (desk(), vm("w*").holder.key());
    let admitted = desk.admit(&vm("w*"), None).unwrap();
    let vmi = Sighting { kind: Kind::VMI, role: Role::Guest, generate_name: None, ..store(&mut desk, admitted, "web") };
    desk.now = desk.now + HOLD;
    assert_eq!(desk.judge_holder(&key, &[&vmi], desk.mark(), None), "");
    assert_eq!(desk.judge(&[&vmi], desk.mark()), "Adopt");
    assert_eq!(desk.judge_holder(&key, &[&vmi], desk.mark(), None), "Note");
    desk.now = desk.now + HOLD;
    assert_eq!(desk.judge_holder(&key, &[&vmi], desk.mark(), None), "RollBack");
    assert_eq!(desk.index.lines().map(|line| &line.entry.holder).collect::<Vec<_>>(), [&vmi.holder]);
}

#[test]
fn an_unreadable_object_frees_nothing_and_a_duplicate_is_adopted_only_on_a_fresh_read() {
    let mut desk = desk();
    let admitted = desk.admit(&vm("other"), None).unwrap();
    let web = store(&mut desk, admitted, "web");
    assert_eq!([desk.judge(&[&web], None), desk.judge(&[&web], desk.mark())], ["look", "Adopt"]);
    desk.now = desk.now + HOLD;
    let blank = Sighting { carried: Box::default(), ..web };
    assert_eq!(desk.judge(&[&Sighting { opaque: true, ..blank.clone() }], desk.mark()), "");
    assert_eq!(desk.judge(&[&blank], desk.mark()), "Release");
    assert_eq!(desk.index.lines().count(), 1);
}

#[test]
fn an_entry_follows_its_value_to_another_interface_and_not_to_another_space() {
    let mut desk = Desk::new([ips("blue", "192.0.2.1"), ips_on("green", "lab", "192.0.2.1")]);
    let mut edit = |interfaces: &str, read: bool| {
        desk.now = desk.now + HOLD;
        let mut web = store(&mut desk, wired("web", interfaces), "web");
        web.holder.uid = None;
        let verdict = desk.judge(&[&web], desk.mark().filter(|_| read));
        (
            verdict,
            Vec::from_iter(desk.index.lines().map(|line| format!("{} {}", line.id.space, line.entry.slot))).join(", "),
        )
    };
    for (interfaces, read, verdict, ledger) in [
        ("n1 blue .1, n2 green .1", false, "Adopt, Adopt", "ipv4/default n1, ipv4/lab n2"),
        ("n1 green .1, n2 blue .1", false, "Note, Note", "ipv4/default n2, ipv4/lab n1"),
        ("n1 green .1, n3 red .1", true, "Release", "ipv4/lab n1"),
        // No pool says that red is elsewhere, which is also how it looks once a pool has been deleted.
        ("n1 red .1", true, "", "ipv4/lab n1"),
    ] {
        assert_eq!(edit(interfaces, read), (verdict.to_owned(), ledger.to_owned()), "{interfaces}");
    }
}

#[test]
fn naming_a_pool_of_another_space_frees_the_old_entry_and_deleting_a_pool_does_not() {
    let unnamed = |name: &str| {
        let mut pool = ips_on(name, name, "192.0.2.1");
        pool.gives.networks.clear();
        pool
    };
    for (choice, pools, verdict) in
        [("b", &["a", "b"][..], "Release, Adopt"), ("a,b", &["b"], "Adopt"), ("", &["b"], "Adopt")]
    {
        let mut desk = Desk::new([unnamed("a")]);
        let before = store(&mut desk, wired("web", "n1 blue .1"), "web");
        assert_eq!(desk.judge(&[&before], None), "Adopt");
        (desk.catalog, desk.now) = (Desk::new(pools.iter().copied().map(unnamed)).catalog, desk.now + HOLD);
        let after = Sighting { ip_choice: Choice::parse(Some(choice)), ..before };
        assert_eq!(desk.judge(&[&after], desk.mark()), verdict, "{choice} of {pools:?}");
    }
}

#[test]
fn a_holder_that_keeps_renewing_a_value_cannot_make_a_pass_wait_for_its_duplicate() {
    let (mut desk, rival) = (desk(), wired("rival", "n1 blue :0a"));
    let web = store(&mut desk, wired("web", "n1 blue :0a"), "web");
    // The rival's first admission may yet take its entry back.
    for holds_pass in [true, false] {
        let read = desk.mark();
        desk.now = desk.now + Duration::from_secs(1);
        desk.create(&rival).unwrap();
        let verdict = desk.verdict(&web.key(), &[&web], read, None);
        assert_eq!((verdict.look, verdict.unrecorded, verdict.actions.len()), (true, holds_pass, 0));
    }
    assert_eq!(desk.judge(&[&web], desk.mark()), "Adopt");
}

#[test]
fn thousands_of_pods_that_claim_to_run_one_vm_are_judged_in_linear_time() {
    let mut desk = Desk::new([macs("a", "02:00:00:00:01:00-02:00:00:00:ff:ff")]);
    let interfaces = Vec::from_iter((0..32).map(|nth| format!("n{nth} blue"))).join(", ");
    let admitted = desk.admit(&wired("web", &interfaces), None).unwrap();
    let web = store(&mut desk, admitted, "web");
    let imitator = |nth| Sighting {
        kind: Kind::POD,
        holder: format!("Pod/default/p{nth}").parse().unwrap(),
        role: Role::Launcher("web".into()),
        unproven: Some(Box::new("made-up".into())),
        carried: web.carried.iter().map(|own| Carried { adoptable: false, ..own.clone() }).collect(),
        ..web.clone()
    };
    let pods = Vec::from_iter((0..5000).map(imitator));
    let began = std::time::Instant::now();
    assert_eq!(desk.judge(&Vec::from_iter(&pods), desk.mark()), "wait until 60");
    // A debug build takes under a second, and minutes if it compares each pod with each other.
    assert!(began.elapsed() < Duration::from_secs(20), "{:?}", began.elapsed());
}
