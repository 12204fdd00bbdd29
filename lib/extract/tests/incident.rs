//! The incident file, and each rule of the deadline.

#![allow(clippy::unwrap_used, reason = "a helper that fails should fail its test")]

use counterfoil_extract::{Deadline, Statement, template};

const CHRISTMAS: &str = "2026-12-25T10:00:00+01:00";

fn file(classes: &str, aware: &str, more: &str) -> String {
    format!("classification = [{classes}]\naware_at = {aware}\ndescription = \"d\"\n{more}")
}

fn deadline(classes: &str, aware: &str, more: &str) -> Deadline {
    let stated = Statement::parse(&file(classes, aware, more)).unwrap();
    Deadline::new(&stated.incident(), &stated.zone())
}

fn due(classes: &str, aware: &str, more: &str) -> String {
    deadline(classes, aware, more).due_time.to_string()
}

#[test]
fn critical_infrastructure_has_two_days_even_if_that_ends_on_a_sunday() {
    assert_eq!(due("'critical-infrastructure'", CHRISTMAS, ""), "2026-12-27T09:00:00Z");
}

#[test]
fn any_widespread_infringement_has_two_days() {
    for class in ["'death'", "'fundamental-rights'", "'other'"] {
        let deadline = deadline(class, CHRISTMAS, "widespread = true");
        assert_eq!((deadline.days, deadline.assumed), (2, false));
    }
}

#[test]
fn a_death_has_ten_days() {
    assert_eq!(due("'death'", CHRISTMAS, "widespread = false"), "2027-01-04T09:00:00Z");
}

#[test]
fn other_harm_has_fifteen_days_which_for_other_is_said_to_be_assumed() {
    for class in ["health", "fundamental-rights", "property", "environment", "other"] {
        let deadline = deadline(&format!("'{class}'"), CHRISTMAS, "");
        assert_eq!(deadline.due_time.to_string(), "2027-01-09T09:00:00Z");
        assert_eq!([deadline.assumed, deadline.reason.contains("assumed")], [class == "other"; 2]);
    }
}

#[test]
fn the_shortest_limit_that_applies_counts() {
    assert_eq!(deadline("'property', 'death'", CHRISTMAS, "").days, 10);
    assert_eq!(deadline("'death', 'critical-infrastructure', 'other'", CHRISTMAS, "").days, 2);
}

#[test]
fn it_runs_from_awareness_and_not_from_the_incident_or_its_detection() {
    let earlier = "incident_from = 2026-11-01\ndetected_at = 2026-12-01T00:00:00Z";
    assert_eq!(due("'death'", CHRISTMAS, earlier), due("'death'", CHRISTMAS, ""));
}

#[test]
fn days_have_24_hours_when_the_clocks_go_back() {
    let berlin = "time_zone = 'Europe/Berlin'";
    assert_eq!(due("'critical-infrastructure'", "2026-10-24T10:00:00+02:00", berlin), "2026-10-26T08:00:00Z");
}

#[test]
fn it_never_passes_the_end_of_the_local_day_when_the_clocks_go_forward() {
    let from = |time: &str| deadline("'critical-infrastructure'", time, "time_zone = 'Europe/Berlin'");
    let (late, earlier) = (from("2027-03-26T23:30:00+01:00"), from("2027-03-26T22:30:00+01:00"));
    assert_eq!((late.due_time.to_string().as_str(), late.shortened), ("2027-03-28T21:59:59Z", true));
    assert_eq!((earlier.due_time.to_string().as_str(), earlier.shortened), ("2027-03-28T21:30:00Z", false));
}

#[test]
fn a_day_or_an_hour_that_comes_twice_is_taken_at_its_earliest() {
    let berlin = "time_zone = 'Europe/Berlin'";
    assert_eq!(due("'death'", "2026-12-25", berlin), "2027-01-03T23:00:00Z");
    assert_eq!(deadline("'death'", "2026-10-25T02:30:00", berlin).aware_time.to_string(), "2026-10-25T00:30:00Z");
}

#[test]
fn a_file_as_people_type_it_is_the_same_file() {
    let clean = Statement::parse(&file("'critical-infrastructure', 'death'", CHRISTMAS, "")).unwrap();
    let typed = file("'Death', 'critical infrastructure', 'death'", &format!("' {CHRISTMAS}'"), "comments = ''");
    assert_eq!(Statement::parse(&format!("\u{feff}{}", typed.replace('\n', "\r\n"))).unwrap(), clean);
}

#[test]
fn a_mistake_is_told_with_its_line_and_what_is_allowed() {
    let cases = [
        (
            file("'fire'", CHRISTMAS, ""),
            "line 1: classification: \"fire\" is not allowed; the values are death, health,",
        ),
        (file("death", CHRISTMAS, ""), "for classification, write one or more of death,"),
        (file("", CHRISTMAS, ""), "line 1: classification is required; write one or more of death,"),
        (
            file("'death'", "2026-12-25T10:00:00", ""),
            "line 2: aware_at: the deadline needs its offset, or else time_zone",
        ),
        (file("'death'", "'25/12/2026'", ""), "line 2: aware_at: write a time such as"),
        (file("'death'", CHRISTMAS, "widespread = 'no'"), "line 4: widespread: write true or false"),
        (
            file("'death'", CHRISTMAS, "report_type = 'last'"),
            "line 4: report_type: \"last\" is not allowed; the values are initial,",
        ),
        (file("'death'", CHRISTMAS, "time_zone = 'Mars'"), "line 4: time_zone: write a zone"),
        (
            file("'death'", CHRISTMAS, "efects = 'x'"),
            "line 4: \"efects\" is not a key of an incident file; did you mean effects?",
        ),
        (file("'death'", CHRISTMAS, &"#".repeat(Statement::MAX_BYTES)), "past the limit"),
        (String::new(), "classification is required"),
    ];
    for (file, words) in cases {
        let told = Statement::parse(&file).unwrap_err().to_string();
        assert!(told.contains(words), "{told}");
    }
}

#[test]
fn the_template_needs_three_answers_and_every_key_in_it_can_be_switched_on() {
    assert!(Statement::parse(&template()).unwrap_err().line.is_some());
    let filled = template()
        .replace("classification = []", "classification = ['death']")
        .replace("aware_at = \"\"", &format!("aware_at = {CHRISTMAS}"))
        .replace("\ndescription = \"\"", "\ndescription = 'd'");
    let missing = Statement::parse(&filled).unwrap().missing();
    assert!(missing.contains(&"authority") && !missing.contains(&"root_causes"));
    let all: String = filled
        .lines()
        .map(|line| line.strip_prefix("# ").filter(|it| it.contains(" = ")).unwrap_or(line).to_owned() + "\n")
        .collect();
    let last = Statement::parse(&all.replace("report_type = \"\"", "report_type = 'final'")).unwrap().missing();
    assert!(last.contains(&"root_causes") && !last.contains(&"next_report_at") && !last.contains(&"widespread"));
}
