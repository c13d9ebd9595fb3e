//! The metrics and the readiness of a group's member.

use forebay_group::{MemberStatus, Role, Status};

use super::page::{Page, label};

/// Whether clients can use this node, and the group could now do without another one. So a rolling
/// restart that waits for this never takes away the majority.
pub(super) fn readiness(status: &Status) -> Result<(), &'static str> {
    let synced =
        |is_it: &dyn Fn(&MemberStatus) -> bool| status.members.iter().find(|it| is_it(it))?.synced;
    let own = synced(&|member| member.node == Some(status.node));
    match (status.role, synced(&|member| member.role == Role::Leader)) {
        (Role::Joining, _) => Err("this node is not in its group yet"),
        (_, None) => Err("the group has no leader"),
        (Role::Learner, _) => Err("this node has no vote yet"),
        (_, leaders) if own < leaders => Err("this node is catching up"),
        _ => Ok(()),
    }
}

pub(super) fn render(page: &mut Page, status: &Status) {
    page.describe("raft_role", "gauge", "1 for the part that this node has in its group.");
    for role in [Role::Joining, Role::Learner, Role::Follower, Role::Leader] {
        page.sample(
            "raft_role",
            &label("role", role.name().as_bytes()),
            u8::from(role == status.role),
        );
    }
    page.single("raft_term", "The latest term that this node knows of.", status.term);
    page.single(
        "raft_has_leader",
        "1 while it can serve clients.",
        u8::from(status.leader.is_some()),
    );
    page.single(
        "raft_committed_index",
        "The last entry that it knows to be committed.",
        status.committed,
    );
    type Figure = fn(&MemberStatus) -> Option<u64>;
    let figures: [(&str, &str, Figure); 4] = [
        ("raft_member_up", "1 if the member answers this node.", |it| {
            Some(it.problem.is_none().into())
        }),
        ("raft_member_voter", "1 if it has a vote.", |it| {
            Some(matches!(it.role, Role::Follower | Role::Leader).into())
        }),
        ("raft_member_lag_entries", "Committed entries that it has not applied.", |it| it.lag),
        ("raft_member_room_bytes", "What new jobs may still take of its disk.", |it| {
            Some(it.room?.free_bytes)
        }),
    ];
    for (name, help, figure) in figures {
        page.describe(name, "gauge", help);
        for member in &status.members {
            // A wiped node shares its address with its old self for a while.
            let labels = format!(
                "{},id=\"{:016x}\"",
                label("member", member.address.as_bytes()),
                member.node.unwrap_or(0)
            );
            figure(member).into_iter().for_each(|value| page.sample(name, &labels, value));
        }
    }
}
