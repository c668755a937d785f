//! Holders and waiters in real processes, which are killed and paused.

use std::fs;

use super::*;

fn workers(bed: &Bed, count: usize) -> Result<Vec<Worker>> {
    (0..count).map(|_| bed.worker()).collect()
}

#[test]
fn processes_that_increment_one_file_lose_no_update() {
    wherever(&[Redis], async |bed| {
        let file = tempfile::NamedTempFile::new()?;
        fs::write(&file, "0")?;
        let order = Order::Increment {
            file: file.path().into(),
            times: 30,
        };
        let mut workers = workers(bed, 3)?;
        workers
            .iter_mut()
            .try_for_each(|worker| worker.order(&order))?;
        workers
            .iter()
            .try_for_each(|worker| worker.expect(&[Report::Ended]))?;
        assert_eq!(fs::read_to_string(&file)?, "90");
        Ok(())
    });
}

#[test]
fn a_killed_holder_costs_at_most_its_ttl() {
    wherever(&[Redis], async |bed| {
        let mut holder = bed.worker()?;
        holder.enter(Hold::new("k", SHORT))?;
        let waiter = bed
            .enqueue(bed.ours.lock("k").ttl(LONG).wait(PATIENCE).acquire())
            .await?;
        assert!(!waiter.is_finished());
        holder.process.kill();
        Ok(waiter.await??.release().await?)
    });
}

#[test]
fn a_paused_holder_wakes_to_a_loss_and_its_token_is_stale() {
    wherever(&[Redis], async |bed| {
        let mut paused = bed.worker()?;
        paused.enter(Hold {
            fenced: true,
            ..Hold::new("k", SHORT)
        })?;
        let Report::Fence(stale) = paused.report()? else {
            panic!("no token:\n{}", paused.log())
        };
        paused.process.freeze()?;

        let next = bed.ours.lock("k").wait(PATIENCE).acquire().await?;
        assert!(next.fence().await? > stale);
        next.release().await?;

        // The body is ready to write on waking, and the key is free for a renewal to retake.
        paused.order(&Order::Finish)?;
        paused.process.thaw()?;
        paused.expect(&[Report::Lost])?;
        assert!(is_free(&bed.ours, "k").await);
        paused.await_logged(&["WARN", "lock lost"])
    });
}

#[test]
fn dead_waiters_do_not_stall_the_queue() {
    wherever(&[Redis, Queue], async |bed| {
        let guard = bed.theirs.lock("k").ttl(LONG).acquire().await?;
        let mut doomed = workers(bed, 6)?;
        let order = Order::Hold(Hold {
            wait: LONG,
            ..Hold::new("k", LONG)
        });
        for waiter in &mut doomed {
            bed.queueing(async || waiter.order(&order)).await?;
        }
        drop(doomed);
        guard.release().await?;
        // Their places lapse together: had each its own second, six would be needed.
        sleep(SHORT + MOMENT * 3).await;
        assert!(is_free(&bed.ours, "k").await);
        Ok(())
    });
}

#[test]
fn a_waiter_that_was_paused_through_its_turn_does_not_enter_on_the_old_grant() {
    wherever(&[Redis, Queue], async |bed| {
        let guard = bed.theirs.lock("k").ttl(LONG).acquire().await?;
        let mut paused = bed.worker()?;
        let order = Order::Hold(Hold {
            wait: LONG,
            ..Hold::new("k", LONG)
        });
        bed.queueing(async || paused.order(&order)).await?;
        paused.process.freeze()?;
        sleep(MOMENT).await;
        guard.release().await?;

        let next = bed
            .ours
            .lock("k")
            .ttl(LONG)
            .wait(PATIENCE)
            .acquire()
            .await?;
        paused.process.thaw()?;
        sleep(MOMENT * 5).await;
        assert_eq!(paused.process.try_read_line(), None);
        next.release().await?;
        paused.expect(&[Report::Entered])
    });
}

#[test]
fn a_dead_reader_frees_only_its_own_place() {
    wherever(&[Redis], async |bed| {
        let mut doomed = bed.worker()?;
        doomed.enter(Hold {
            read: true,
            ..Hold::new("k", SHORT)
        })?;
        let reader = bed
            .ours
            .lock("k")
            .ttl(SHORT)
            .mode(Mode::Read)
            .acquire()
            .await?;
        doomed.process.kill();
        assert_stays_taken(&bed.theirs, "k", SHORT + MOMENT * 2).await;
        reader.release().await?;
        assert!(is_free(&bed.theirs, "k").await);
        Ok(())
    });
}

#[test]
fn a_dead_holder_returns_its_permit_and_no_other() {
    wherever(&[Redis, Permits], async |bed| {
        let mut doomed = bed.worker()?;
        doomed.enter(Hold {
            permits: Some(2),
            ..Hold::new("k", SHORT)
        })?;
        let survivor = bed.ours.lock("k").ttl(SHORT).permits(2).acquire().await?;
        doomed.process.kill();
        let _heir = bed
            .theirs
            .lock("k")
            .permits(2)
            .wait(PATIENCE)
            .acquire()
            .await?;
        assert_fails!(bed.theirs.lock("k").permits(2).acquire().await, Busy);
        Ok(survivor.release().await?)
    });
}

#[test]
fn a_job_that_fires_on_five_replicas_runs_once_even_if_its_runner_dies() {
    wherever(&[Redis], async |bed| {
        let job = Hold {
            min_hold: Some(LONG),
            ..Hold::new("job", SHORT)
        };
        let mut replicas = workers(bed, 5)?;
        replicas
            .iter_mut()
            .try_for_each(|replica| replica.order(&Order::Hold(job.clone())))?;
        let reports: Vec<_> = replicas.iter().map(Worker::report).collect::<Result<_>>()?;
        let count = |wanted| reports.iter().filter(|&report| *report == wanted).count();
        assert_eq!(
            (count(Report::Entered), count(Report::Busy)),
            (1, 4),
            "{reports:?}"
        );
        drop(replicas);
        assert_stays_taken(&bed.ours, "job", SHORT + MOMENT * 2).await;
        Ok(())
    });
}

/// A worker that runs the shared body.
fn runner(bed: &Bed, callers: usize, ttl: Duration) -> Result<Worker> {
    let mut runner = bed.worker()?;
    runner.order(&Order::Share { callers, ttl })?;
    let first_two = [runner.report()?, runner.report()?];
    assert!(
        first_two.contains(&Report::Running) && first_two.contains(&Report::Calling),
        "{first_two:?}"
    );
    Ok(runner)
}

/// A worker that waits for the runner's value.
async fn follower(bed: &Bed, callers: usize) -> Result<Worker> {
    let mut follower = bed.worker()?;
    bed.queueing(async || follower.order(&Order::Share { callers, ttl: LONG }))
        .await?;
    follower.expect(&[Report::Calling])?;
    Ok(follower)
}

fn expect_values(worker: &Worker, callers: usize, from: &Worker) -> Result<()> {
    (0..callers).try_for_each(|_| worker.expect(&[Report::Shared(from.process.id())]))
}

#[test]
fn a_hundred_equal_calls_in_four_processes_run_the_body_once() {
    wherever(&[Redis], async |bed| {
        let mut runner = runner(bed, 25, LONG)?;
        let followers = [
            follower(bed, 25).await?,
            follower(bed, 25).await?,
            follower(bed, 25).await?,
        ];
        runner.order(&Order::Finish)?;
        followers
            .iter()
            .chain([&runner])
            .try_for_each(|worker| expect_values(worker, 25, &runner))
    });
}

#[test]
fn one_waiter_takes_over_from_a_killed_runner() {
    wherever(&[Redis], async |bed| {
        let mut runner = runner(bed, 1, SHORT)?;
        let mut heir = follower(bed, 10).await?;
        runner.process.kill();
        heir.expect(&[Report::Running])?;
        heir.order(&Order::Finish)?;
        expect_values(&heir, 10, &heir)
    });
}
