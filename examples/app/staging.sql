CREATE TABLE members (card TEXT PRIMARY KEY, email TEXT);
CREATE TABLE loans (id INTEGER PRIMARY KEY, card TEXT REFERENCES members, title TEXT, due TEXT, waiting INTEGER);
INSERT INTO members VALUES ('C-1', 'ada@example.com'), ('C-2', 'ben@example.com');
INSERT INTO loans VALUES
    (1, 'C-1', 'Middlemarch', '2030-05-01', 0),
    (2, 'C-1', 'Dracula', '2030-05-03', 2),
    (3, 'C-2', 'Emma', '2030-05-07', 0);
