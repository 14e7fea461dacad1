//! Policies swapped as the kubelet swaps them, under concurrent Checks.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;

use crate::harness::{self, Client, failed_reloads, is_allowed, until};

const SWAPS: u32 = 200;
const CALLERS: usize = 4;
const FILES: [&str; 3] = ["policy.rego", "lib.rego", "data.json"];

fn is_broken(generation: u32) -> bool {
    generation % 5 == 3
}

/// Each of the three files states the generation, and the decision repeats all three.
fn swap(mount: &Path, generation: u32) {
    let mut texts = [
        format!(
            "package istio.authz\nallow := {{\"allowed\": true, \"dynamic_metadata\": {{\"from\": from}}}}\n\
             from := [{generation}, data.lib.generation, data.generation]\n"
        ),
        format!("package lib\ngeneration := {generation}\n"),
        format!("{{\"generation\": {generation}}}"),
    ];
    if is_broken(generation) {
        match generation / 5 % 4 {
            0 => texts[0].truncate(40),
            1 => texts[0] = "package istio.authz\n".into(),
            2 => texts[1].clear(),
            _ => texts[2].truncate(5),
        }
    }
    let folder = format!("..{generation}");
    FILES.iter().zip(texts).for_each(|(name, text)| harness::write(&mount.join(&folder).join(name), &text));
    symlink(folder, mount.join("..data_tmp")).unwrap();
    fs::rename(mount.join("..data_tmp"), mount.join("..data")).unwrap();
    match generation {
        0 => FILES.iter().for_each(|name| symlink(format!("..data/{name}"), mount.join(name)).unwrap()),
        _ => fs::remove_dir_all(mount.join(format!("..{}", generation - 1))).unwrap(),
    }
}

async fn serving(client: &mut Client) -> u32 {
    let response = client.check(&json!({})).await;
    let from = &response["dynamicMetadata"]["from"];
    assert!(is_allowed(&response) && from[0] == from[1] && from[1] == from[2], "{response}");
    let generation = from[0].as_f64().unwrap() as u32;
    assert!(!is_broken(generation), "{response}");
    generation
}

async fn swaps_under_load(arguments: &[&str]) {
    let folder = tempfile::tempdir().unwrap();
    let config = folder.path().join("config.yaml");
    let mount = folder.path().join("policy");
    harness::write(&config, &harness::config(&Value::Null));
    swap(&mount, 0);
    let paths: Vec<_> = arguments.iter().map(|name| mount.join(name)).collect();
    let (app, mut client) =
        harness::start(&config, &paths.iter().map(AsRef::as_ref).collect::<Vec<_>>()).await.unwrap();

    let done = Arc::new(AtomicBool::new(false));
    let callers = [(); CALLERS].map(|()| {
        let mut client = client.clone();
        let done = done.clone();
        tokio::spawn(async move {
            let mut calls = 0;
            let mut last = 0;
            while !done.load(Ordering::Relaxed) {
                let generation = serving(&mut client).await;
                assert!(generation >= last);
                calls += 1;
                last = generation;
                sleep(Duration::from_millis(1)).await;
            }
            calls
        })
    });

    for generation in 1..=SWAPS {
        let refused = failed_reloads(&app).await;
        swap(&mount, generation);
        if is_broken(generation) {
            until(async || failed_reloads(&app).await > refused).await;
            assert_eq!(serving(&mut client).await, generation - 1);
        } else {
            until(async || serving(&mut client).await == generation).await;
        }
    }
    // Then swaps that land while the one before is being read.
    for generation in SWAPS + 1..=SWAPS + 50 {
        swap(&mount, generation);
        sleep(Duration::from_millis(20 + u64::from(generation - SWAPS) / 2)).await;
    }
    until(async || serving(&mut client).await == SWAPS + 50).await;

    done.store(true, Ordering::Relaxed);
    let calls: Vec<u32> = futures_util::future::try_join_all(callers).await.unwrap();
    assert!(!calls.contains(&0), "a caller never ran: {calls:?}");
}

#[test]
fn a_mounted_folder_is_never_mixed() {
    harness::run(async || swaps_under_load(&[""]).await);
}

#[test]
fn mounted_files_are_never_mixed() {
    harness::run(async || swaps_under_load(&FILES).await);
}

#[test]
fn the_decision_path_and_dry_run_follow_the_configuration() {
    harness::run(async || {
        let folder = tempfile::tempdir().unwrap();
        let config = folder.path().join("config.yaml");
        let policy = folder.path().join("policy.rego");
        let configure = |settings| harness::write(&config, &harness::config(&settings));
        configure(json!({"path": "a/allow"}));
        harness::write(&policy, "package a\nallow := false\n");
        let (app, mut client) = harness::start(&config, &[&policy]).await.unwrap();
        let mut becomes = async |allowed| until(async || is_allowed(&client.check(&json!({})).await) == allowed).await;
        becomes(false).await;

        // Neither half of a renaming can load alone, and they arrive apart.
        harness::write(&policy, "package b\nallow := true\n");
        until(async || failed_reloads(&app).await > 0).await;
        configure(json!({"path": "b/allow"}));
        becomes(true).await;

        harness::write(&config, "plugins: [");
        harness::write(&policy, "package b\nallow := false\n");
        becomes(false).await;

        configure(json!({"path": "mistyped"}));
        harness::write(&policy, "package b\nallow := true\n");
        becomes(true).await;
        harness::write(&policy, "package b\nallow := false\n");
        becomes(false).await;

        harness::write(&policy, "package b\nallow := {");
        configure(json!({"path": "b/allow", "dry-run": true}));
        becomes(true).await;
    });
}
