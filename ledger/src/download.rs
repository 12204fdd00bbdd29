//! `download`: copying a ledger off its bucket, into a directory that needs none.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use counterfoil_service::{Directory, Key, Machine, RESTORED, Signer};
use indicatif::ProgressBar;
use url::Url;

use crate::{
    BucketSetup,
    access::TOKENS,
    storage::{
        Storage,
        bucket::Bucket,
        directory::{self, FORMAT},
    },
};

/// Makes the new directory `copy` from the bucket at `url`, with the keys of the directory `path`.
pub fn download(machine: &Machine, path: &Path, url: &Url, copy: &Path, bar: &ProgressBar) -> Result<()> {
    directory::adopt(machine, path)?;
    let keys = Directory::keys(&*machine.disk, path, FORMAT)?;
    let bucket =
        Bucket::new(machine, BucketSetup::for_copying(url)?, Signer::new(Key::open_all(path, &keys)?)).patient();
    ensure!(bucket.has_snapshots()?, "{} holds no ledger; check --bucket", bucket.url());
    ensure!(
        !machine.disk.exists(&copy.join("format")),
        "{} holds a ledger already; give a new directory",
        copy.display()
    );
    let is_new = !machine.disk.exists(copy) || machine.disk.list(copy)?.iter().all(|name| name == "lost+found");
    let fill = || {
        Directory::create(&machine.disk, copy, FORMAT, &keys, |directory| Storage::fill(&bucket, directory))?;
        let storage = Storage::open_as_it_is(machine, copy, bucket)?;
        storage.store.with(|forest| {
            storage.fetch_all(forest, &|left| bar.set_message(format!("{left} packs are left")))?;
            // Without its tokens, the copy of a ledger that authenticates would let anyone in.
            let shared = storage.bucket.iter().find_map(|bucket| bucket.read_tokens().transpose()).transpose()?;
            let tokens = shared.map(|it| it.body.to_vec()).or(machine.disk.read(&path.join(TOKENS))?);
            tokens.into_iter().try_for_each(|it| storage.directory.write(TOKENS, &String::from_utf8_lossy(&it)))?;
            // The ledger on the bucket may go on, and only the witnesses can tell that it has not.
            storage.directory.write(RESTORED, "")?;
            anyhow::Ok(storage.leave_bucket(forest)?)
        })
    };
    match fill() {
        failed @ Err(_) if is_new => failed.with_context(|| format!("remove {}, and try again", copy.display())),
        done => done,
    }
}
