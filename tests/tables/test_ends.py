"""Which columns are the ends of edges, and whether those are of one type."""

import pytest

from khop import DGLError, DGLWarning


@pytest.mark.parametrize(
    "header",
    [
        ":START_ID,role,:END_ID",
        "a:START_ID(Person),born:int,b:END_ID(Person)",
        "from_user,x,to_user",
        "subject,predicate,object",
        "sender,amount,receiver",
        "node1,x,node2",
        "user_id,rating,item_id",
    ],
)
def test_a_column_between_the_ends_is_no_end(read, header):
    assert read(f"{header}\na,x,b\n").edges == [("a", "b")]


@pytest.mark.parametrize(
    "contents",
    [
        "id,user_id,item_id\n1,a,b\n",
        "edge_id,user_id,item_id\n1,a,b\n",
        "to_user,from_user\nb,a\n",
        ":TYPE,:END_ID,:START_ID\nx,b,a\n",
        "user,item,start_time,end_time\na,b,1,2\n",
        "user,item,start,end\na,b,1,2\n",
        "id,friend,since\na,b,1\n",
    ],
)
def test_other_layouts(read, contents):
    assert read(contents).edges == [("a", "b")]


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ("user,item,target\na,b,1\n", "from 'user' to 'item'"),
        ("x,y,src_port,dst_port\na,b,1,2\n", "from 'x' to 'y'"),
        ("user,weight,item\na,1,b\n", "from 'user' to 'item'"),
    ],
)
def test_a_doubtful_choice_is_said(read, contents, message):
    with pytest.warns(DGLWarning, match=message):
        assert read(contents).edges == [("a", "b")]


def test_triples_without_a_header_are_pointed_out(read):
    with pytest.warns(DGLWarning, match="'column_2' that shares ids"):
        read("a likes b\nb likes a\n", header=False)
    assert read("a likes b\nb likes a\n", header=False, dst=2).edges == [("a", "b"), ("b", "a")]


def test_neo4js_id_column(read):
    assert read("src,dst\n1,2\n", "name,key:ID(P)\nal,2\nbo,1\n").nodes == {"name": ["al", "bo"]}


@pytest.mark.parametrize(
    "header",
    [
        "userId,movieId",
        "userid,itemid",
        "CustomerID,Product ID",
        "student,course",
        "ship_id,harbour_id",
        ":START_ID(Person),:END_ID(Movie)",
    ],
)
def test_two_types_that_are_numbered_alike_are_not_merged(read, header):
    contents = f"{header}\n1,1\n2,1\n"
    with pytest.raises(DGLError, match="two types of nodes, and 1 is in both.*etype"):
        read(contents)
    assert read(contents, etype=("a", "to", "b")).stored.graph().num_nodes() == 3
    assert read(contents, etype=("a", "to", "a")).stored.graph().num_nodes() == 2
    assert read(f"{header}\n1,3\n2,3\n").edges == [(1, 3), (2, 3)]


def test_a_table_of_users_does_not_make_films_users(read):
    with pytest.raises(DGLError, match="two types"):
        read("userId,movieId\n1,1\n2,1\n", "userId\n1\n2\n")


@pytest.mark.parametrize(
    "header",
    [
        "id_1,id_2",
        "user_id,friend_id",
        "user_id,blocked_id",
        "follower_id,followee_id",
        "employee_id,manager_id",
        "citing_paper_id,cited_paper_id",
        "txId1,txId2",
        "u,v",
        "rater,ratee",
    ],
)
def test_one_type_under_two_names_stays_one(read, header):
    assert read(f"{header}\n1,2\n2,1\n").stored.graph().num_nodes() == 2


def test_unknown_names_over_shared_numbers_get_a_warning(read):
    with pytest.warns(DGLWarning, match="two types"):
        assert read("ship,harbour\n1,2\n2,1\n").edges == [(1, 2), (2, 1)]


def test_a_gap_or_a_total_is_no_node_in_silence(read):
    with pytest.raises(DGLError, match="row 3, column 'dst': the id is missing"):
        read("src,dst\n1,2\n1,\\N\n")
    with pytest.warns(DGLWarning, match="'NULL' is a node"):
        read("src,dst\n1,2\n1,NULL\n")
    with pytest.warns(DGLWarning, match="row 4: 'Total' is read as a node"):
        read("src,dst\n1,2\n", "id,x\n1,3\n2,4\nTotal,7\n")
