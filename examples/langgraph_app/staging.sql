CREATE TABLE tickets (code TEXT PRIMARY KEY, traveller TEXT, route TEXT, day TEXT);
CREATE TABLE stays (code TEXT PRIMARY KEY, traveller TEXT, hotel TEXT, nights INTEGER);
INSERT INTO tickets VALUES ('T-41', 'Ines', 'Lyon-Turin', '2030-06-03'), ('T-42', 'Omar', 'Graz-Wien', '2030-06-09');
INSERT INTO stays VALUES ('H-7', 'Ines', 'Hotel du Parc', 2), ('H-8', 'Omar', 'Pension Mur', 1);
