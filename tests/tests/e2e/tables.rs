//! Which goals a run of `tables` writes. tools/python/tests/test_tables.py reads the files themselves, with DuckDB.

use std::fs;

use serde_json::{Value, json};

use crate::{check::edit_files, tenants::*, world::*};

#[test]
fn a_listing_of_what_has_grown_has_each_goal_once_and_damage_holds_up_no_other() {
    let mut world = World::new();
    world.cli("tables -o tables --content").says(0, "Wrote 0 goals");
    for (goal, events) in [("a", 0..1), ("b", 100..102), ("a", 1..2), ("c", 0..1)] {
        world.append_witnessed(&calls(goal, events));
    }
    let page = |query: String| world.ledger_json(&format!("/v1/goals?page_size=1&grown_after={query}"));
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let first = page(String::new());
    world.append_witnessed(&calls("c", 1..2));
    let second = page(format!("&page_token={}", text(&first["next_page_token"])));
    let third = page(format!("&page_token={}", text(&second["next_page_token"])));
    let later = page(text(&third["cursor"]));
    assert_eq!([&first, &second, &third, &later].map(|it| text(&it["goals"][0]["goal"])), ["b", "a", "c", "c"]);
    assert_eq!(page(text(&later["cursor"]))["cursor"], later["cursor"]);
    for (query, status) in [("&rule=orphan", 400), ("&page_token=9-0", 400), (&"0".repeat(32), 404), ("é", 404)] {
        assert_eq!(world.ask_ledger(&format!("/v1/goals?grown_after={query}")).0, status, "{query}");
    }

    let content = world.pair.dir.join("ledger/content");
    world.ledger.stop().unwrap();
    edit_files(&content, b"private 101", b"private 999");
    world.restart_ledger(&[]);
    assert!(world.cli("tables -o tables --content").says(1, "left for the next run").contains("Wrote 2 goals"));
    world.ledger.stop().unwrap();
    edit_files(&content, b"private 999", b"private 101");
    world.restart_ledger(&[]);
    world.cli("tables -o tables --content").says(0, "Wrote 1 goal, 0 handovers, 2 calls");

    world.cli("tables -o tables").says(2, "were made with --content");
    world.cli("tables -o ledger").says(2, "it holds other files");
    let lock = fs::File::open(world.pair.dir.join("tables/runs")).unwrap();
    lock.lock().unwrap();
    world.cli("tables -o tables --content").says(2, "another run is writing");
    lock.unlock().unwrap();
    let (other, tables) = (World::new(), world.pair.dir.join("tables"));
    other.cli(&format!("tables -o {} --content", tables.display())).says(2, "of another ledger");
    assert_eq!((fs::read_dir(tables.join("runs")).unwrap().count(), tables.join(".draft").exists()), (3, false));
}

#[test]
fn content_is_a_recorded_disclosure_that_is_no_change_and_a_limited_reader_gets_its_own_goals() {
    let tenants = Tenants::new();
    let (secured, ours) = (&tenants.secured, tenants.person(json!("ours")));
    let events = || secured.json(&tenants.root, "GET /v1/goals/ours-goal", Value::Null)["events"].as_u64().unwrap();
    let before = events();
    secured.cli(&ours, "tables -o plain").says(0, "Wrote 2 goals, 2 handovers, 2 calls");
    assert_eq!(events(), before);
    secured.cli(&ours, "tables -o full --content").says(0, "4 content fields");
    secured.open_with_request(&tenants.theirs.writer, "theirs-new");
    secured.cli(&ours, "tables -o full --content").says(0, "No goal has changed");
    assert_eq!(events(), before + 1);
    secured.open_with_request(&tenants.ours.writer, "ours-new");
    secured.cli(&ours, "tables -o full --content").says(0, "Wrote 1 goal,");
    secured
        .cli(&secured.token("--name blind --role auditor"), "tables -o blind --content")
        .says(2, "withholds content");

    let cursor = |who| secured.json(who, "GET /v1/goals?grown_after=", Value::Null)["cursor"].take();
    let (open, sealed) = (cursor(&tenants.root), cursor(&ours));
    assert!(!sealed.as_str().unwrap().contains(&open.as_str().unwrap()[..16]));
    assert_eq!(send(secured.request(&ours, &format!("GET /v1/goals?grown_after={}", open.as_str().unwrap()))).0, 404);
}
